# The build with CUDA=simulated: the kernels as ordinary C++, and stand-ins for NVIDIA's libraries.
SIMULATOR_SOURCES := $(addprefix tests/cuda_sim/,device.c memory.c stream.c threads.c)
OBJECTS += $(SIMULATOR_SOURCES:%.c=$(BUILD)/objects/%.o)

# Stand-ins call the simulator, and neox/base, in the executable that opens them.
LDLIBS += -rdynamic -Wl,--wrap=dlopen -Wl,-T,tests/cuda_sim/shared_memory.ld \
          -fsanitize=alignment -ldl
STAND_IN_FLAGS := -DSTAND_IN_FOLDER='"$(abspath $(BUILD)/lib)"'
$(BUILD)/objects/tests/cuda_sim/device.o: LANGUAGE += $(STAND_IN_FLAGS)
# Fibers change stacks behind the back of anything that watches the stack.
$(BUILD)/objects/tests/cuda_sim/threads.o: SANITIZERS :=

KERNEL_LANGUAGE := -x c++ -std=c++17 -Ineox -Itests -isystem $(CUDA_ROOT)/include \
                   -include cuda_sim/language.cuh
KERNEL_COMPILE = $(CXX) $(KERNEL_LANGUAGE) -O2 -g1 -Wall $(if $(WERROR),-Werror) \
                 -fno-exceptions -fno-threadsafe-statics -fno-strict-aliasing \
                 -fsanitize=alignment -fno-sanitize-recover=all

$(BUILD)/objects/%.cu.o: %.cu $(BUILD)/options
	@mkdir -p $(@D)
	$(KERNEL_COMPILE) -MMD -MP -c -o $@ $<

CUBLAS_MAJOR := $(shell sed -n 's/^.define CUBLAS_VER_MAJOR //p' $(CUDA_ROOT)/include/cublas_api.h)
CUBLASLT_STAND_IN := $(BUILD)/lib/libcublasLt.so.$(CUBLAS_MAJOR)

$(CUBLASLT_STAND_IN): tests/cuda_sim/cublaslt.c tests/cuda_sim/simulator.h $(BUILD)/options
	@mkdir -p $(@D)
	$(CC) $(LANGUAGE) -Itests $(WARNINGS) $(SANITIZERS) $(CFLAGS) -O3 -shared -fPIC -o $@ $<

$(BUILD)/neox: | $(CUBLASLT_STAND_IN)

simulator: $(BUILD)/neox

.PHONY: simulator

-include tests/cuda_sim/cudnn/rules.mk
