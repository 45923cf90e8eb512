// Hugging Face's model classes, each described as a table of names.
#ifndef NEOX_CHECKPOINT_ARCHITECTURE_H
#define NEOX_CHECKPOINT_ARCHITECTURE_H

#include <jansson.h>

#include "base/error.h"
#include "model/parameters.h"

typedef struct {
    const char *class_name; // config.json's "architectures"
    const char *model_type;
    const char *names[ROLE_COUNT]; // in a block's, "#" stands for its number, from 0

    // Gives the model as this class holds it: the same function, perhaps with more biases, which
    // are zero. Fails, naming the key, if the class cannot compute that function.
    bool (*represent)(const ModelConfig *model, ModelConfig *held, Error *error);

    // config.json's members that describe a model so held. The caller owns the reference.
    json_t *(*describe)(const ModelConfig *held);
} Architecture;

extern const Architecture gpt_neox_architecture;

// What the class calls a parameter of a model that it holds. The caller frees it.
char *architecture_tensor_name(const Architecture *architecture, const Parameter *parameter);

#endif
