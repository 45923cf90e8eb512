import re

from harness import neox


def test_every_instruction_set_agrees_with_the_reference():
    printed = neox("selftest", env={"NEOX_CPU_BF16": "own"}).stdout
    assert "portable kernels, float32" in printed and "portable kernels, bfloat16" in printed
    assert re.search(r"^[1-9]\d+ passed, 0 failed$", printed, re.MULTILINE)


def test_an_unknown_instruction_set_is_refused(new_run):
    printed = new_run().train(status=2, env={"NEOX_CPU_KERNELS": "mmx"})
    assert "NEOX_CPU_KERNELS is 'mmx'" in printed and "portable" in printed


def test_so_is_an_unknown_way_to_bf16(new_run):
    printed = new_run().train(status=2, env={"NEOX_CPU_BF16": "yes"})
    assert "NEOX_CPU_BF16 is 'yes'; it can be own, onednn or off" in printed
