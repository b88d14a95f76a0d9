"""Which floating-point type the convolutions run in."""

import torch


def fast_dtype(device: torch.device) -> torch.dtype:
    """The quickest type that `device` has hardware for. Emulated bfloat16 is slower than float32."""
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.get_device_capability(device) >= (8, 0) else torch.float16
    return torch.bfloat16 if torch.cpu.get_capabilities().get("avx512_bf16") else torch.float32
