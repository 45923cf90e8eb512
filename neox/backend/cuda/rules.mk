# The CUDA back end is built if nvcc is found, unless CUDA=0.
NVCC ?= $(firstword $(shell command -v nvcc) $(wildcard $(CUDA_HOME)/bin/nvcc /usr/local/cuda/bin/nvcc))
CUDA ?= $(if $(NVCC),1,0)
CUDA_ROOT = $(abspath $(dir $(realpath $(NVCC)))..)
CUDA_KERNELS := $(wildcard neox/backend/cuda/kernels/*.cu)
CUDA_HOST_SOURCES := $(filter-out %/absent.c,$(wildcard neox/backend/cuda/*.c))

# Machine code for A100 and H100, and PTX that later GPUs compile for themselves.
NVCC_TARGETS ?= -gencode arch=compute_80,code=sm_80 \
                -gencode 'arch=compute_90,code=[sm_90,compute_90]'
# Without exceptions or guarded statics, the kernels' host side needs no C++ library.
NVCC_COMPILE = $(NVCC) -std=c++17 -O3 -Ineox $(NVCC_TARGETS) $(if $(WERROR),-Werror all-warnings) \
               -Xcompiler -Wall,-fno-exceptions,-fno-threadsafe-statics

ifeq ($(CUDA),0)
OBJECTS += $(BUILD)/objects/neox/backend/cuda/absent.o
else ifeq ($(NVCC),)
$(error CUDA=$(CUDA) needs the CUDA toolkit, but there is no nvcc on PATH or in CUDA_HOME)
else
LANGUAGE += -isystem $(CUDA_ROOT)/include
OBJECTS += $(CUDA_HOST_SOURCES:%.c=$(BUILD)/objects/%.o) $(CUDA_KERNELS:%=$(BUILD)/objects/%.o)
ifeq ($(CUDA),simulated)
include tests/cuda_sim/rules.mk
else
LDLIBS += -L$(CUDA_ROOT)/lib64 -lcudart_static -ldl -lrt -lpthread

$(BUILD)/objects/%.cu.o: %.cu $(BUILD)/options
	@mkdir -p $(@D)
	$(NVCC_COMPILE) -MMD -MP -c -o $@ $<
endif
endif
