import torch

from yolo_core.torch_internals import foreach_add_, foreach_copy_, foreach_mul_, foreach_sub


def test_each_does_to_a_list_what_a_loop_would():
    first, second = [torch.tensor([5.0, 7.0]), torch.tensor(9.0)], [torch.tensor([1.0, 2.0]), torch.tensor(3.0)]
    change = foreach_sub(first, second)
    foreach_mul_(change, torch.tensor(0.5))
    foreach_add_(second, change)
    foreach_copy_(first, second)
    assert [each.tolist() for each in first] == [[3, 4.5], 6]


def test_the_public_name_for_bfloat16_hardware_is_still_that():
    capabilities = torch.cpu.get_capabilities()
    assert "avx512_bf16" in capabilities or capabilities["architecture"] != "x86_64"
