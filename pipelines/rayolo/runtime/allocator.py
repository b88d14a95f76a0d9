"""The environment of processes that train or make batches.

glibc hands large blocks back to the kernel when they are freed, and every step would fault them in again. These
settings keep them, in one heap of huge pages. They are read as a process starts; other C libraries ignore them.
"""

ALLOCATOR = {
    "GLIBC_TUNABLES": "glibc.malloc.arena_max=1:glibc.malloc.mmap_max=0:"
    f"glibc.malloc.trim_threshold={2**34}:glibc.malloc.hugetlb=1"
}
