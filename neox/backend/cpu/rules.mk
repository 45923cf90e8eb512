# The kernels are compiled once for each instruction set that the target may turn out to have.
KERNEL_SETS := portable $(if $(IS_X86),avx2 avx512)
KERNEL_FLAGS := -ffp-contract=fast -fno-math-errno
# Newer GCCs leave a loop's only multiply-add unfused, so a row's bits would depend on its tile.
ALWAYS_FUSE := --param=avoid-fma-max-bits=0
KERNEL_FLAGS += $(shell $(CC) -Werror $(ALWAYS_FUSE) -fsyntax-only -x c /dev/null 2>/dev/null && \
    echo $(ALWAYS_FUSE))
KERNEL_FLAGS_avx2 := -mavx2 -mfma
KERNEL_FLAGS_avx512 := -mavx512f -mavx512dq -mfma
KERNEL_SOURCES := $(wildcard neox/backend/cpu/kernels/*.c neox/backend/cpu/kernels/*/*.c)

define kernel_set_rules
OBJECTS += $(KERNEL_SOURCES:%.c=$(BUILD)/objects/%.$(1).o)
$(BUILD)/objects/%.$(1).o: %.c $(BUILD)/options
	@mkdir -p $$(@D)
	$$(COMPILE) $(KERNEL_FLAGS) $(KERNEL_FLAGS_$(1)) -DKERNEL_SET=$(1) -c -o $$@ $$<
endef
$(foreach set,$(KERNEL_SETS),$(eval $(call kernel_set_rules,$(set))))
$(BUILD)/objects/neox/backend/cpu/kernels/matmul/bf16_matmul.avx512.o: \
    private COMPILE += -mavx512bw -mavx512bf16

# Sanitized, the matmuls make a run thirty times slower. Their portable copies stay so.
$(foreach set,avx2 avx512,$(foreach name,matmul large_matmul bf16_matmul, \
    $(BUILD)/objects/neox/backend/cpu/kernels/matmul/$(name).$(set).o)): \
    private COMPILE += $(if $(SANITIZE),-fno-sanitize=all -O2)
