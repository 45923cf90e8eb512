#ifndef NEOX_BASE_VERSION_H
#define NEOX_BASE_VERSION_H

#define NEOX_VERSION "0.1.0"

#endif
