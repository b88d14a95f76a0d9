"""The private names of torch that rayolo uses.

Each of these does to a list of tensors what a loop would, in one launch of a GPU kernel where the loop takes hundreds.
torch's own optimisers are built on them, and it offers no public spelling.
"""

import torch

foreach_add_ = torch._foreach_add_
foreach_copy_ = torch._foreach_copy_
foreach_mul_ = torch._foreach_mul_
foreach_sub = torch._foreach_sub
