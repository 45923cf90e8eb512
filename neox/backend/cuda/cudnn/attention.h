// Attention by cuDNN where it can be trusted with the shape, and otherwise by our own kernel.
//
// The choice is made once for each shape, in its first dry run, and holds for both passes. A
// layer with a sparse layout or a table of relative positions is never cuDNN's, nor is
// cached_attention.
// The log says why cuDNN was passed over, and Backend.description ends with what is in effect.
#ifndef NEOX_BACKEND_CUDA_CUDNN_ATTENTION_H
#define NEOX_BACKEND_CUDA_CUDNN_ATTENTION_H

#include "backend/cuda/device.h"

// Cannot fail: trouble with cuDNN is reported if and when a shape could have used it.
void attention_open(CudaBackend *cuda);
void attention_close(CudaBackend *cuda); // harmless if it was never opened

#endif
