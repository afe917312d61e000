"""Three loops in machine code, because nothing else has a known number of instructions and cycles.

Each is a C function of (address, steps, stride), and each step ends by counting `steps` down and jumping back.
"""

import ctypes
import mmap
import os
import struct
from collections.abc import Callable
from typing import NamedTuple

from elbowroom.v1.errors import ElbowroomError

# Each addition needs the result of the one before, and so takes one cycle on any processor.
CYCLES_A_SPIN = 64
INSTRUCTIONS_A_SPIN = CYCLES_A_SPIN + 2
INSTRUCTIONS_AN_ACCESS = 4

_PLACE = 512  # bytes for each loop


class _InstructionSet(NamedTuple):
    load: bytes
    store: bytes
    advance: bytes
    repeat: Callable[[int], bytes]  # ends a loop whose body has that many bytes, and returns


_INSTRUCTION_SETS = {
    "x86_64": _InstructionSet(
        load=b"\x48\x8b\x07",  # mov rax, [rdi]
        store=b"\x48\x89\x37",  # mov [rdi], rsi
        advance=b"\x48\x01\xd7",  # add rdi, rdx
        repeat=lambda body: b"\x48\xff\xce\x0f\x85" + struct.pack("<i", -body - 9) + b"\xc3",  # dec rsi; jnz; ret
    ),
    "aarch64": _InstructionSet(
        load=struct.pack("<I", 0xF9400003),  # ldr x3, [x0]
        store=struct.pack("<I", 0xF9000001),  # str x1, [x0]
        advance=struct.pack("<I", 0x8B020000),  # add x0, x0, x2
        # subs x1, x1, 1; b.ne; ret
        repeat=lambda body: struct.pack("<3I", 0xF1000421, 0x54000001 | (-body // 4 - 1) % 2**19 << 5, 0xD65F03C0),
    ),
}


def address_of(memory: mmap.mmap) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(memory))


class Loops:
    """`steps` must be at least 1. Other threads go on while a loop runs."""

    def __init__(self) -> None:
        machine = os.uname().machine
        if machine not in _INSTRUCTION_SETS:
            raise ElbowroomError(f"--verify has a load for x86_64 and aarch64, and none for {machine}")
        load, store, advance, repeat = _INSTRUCTION_SETS[machine]
        bodies = (advance * CYCLES_A_SPIN, load + advance, store + advance)
        self._code = mmap.mmap(-1, mmap.PAGESIZE, mmap.MAP_PRIVATE)
        self._code.write(b"".join((body + repeat(len(body))).ljust(_PLACE, b"\0") for body in bodies))
        start, libc = address_of(self._code), ctypes.CDLL(None, use_errno=True)
        if libc.mprotect(ctypes.c_void_p(start), ctypes.c_size_t(mmap.PAGESIZE), mmap.PROT_READ | mmap.PROT_EXEC):
            cause = os.strerror(ctypes.get_errno())
            raise ElbowroomError(f"--verify may not make memory executable ({cause}); run it from a root shell")
        function = ctypes.CFUNCTYPE(None, ctypes.c_size_t, ctypes.c_size_t, ctypes.c_size_t)
        self.spin, self.read, self.write = (function(start + place * _PLACE) for place in range(len(bodies)))
