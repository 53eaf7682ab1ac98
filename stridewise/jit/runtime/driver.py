"""The Numba driver, which runs the loops of every plan. `linker` describes the words that it reads."""

from ..schedule import REGISTERS, TASK
from .numba_kernels import Words, after, call_kernel, words_at


def run_loop(loop: Words, registers: Words) -> None:
    """Runs one `linker.LoopArguments`. It has a kernel's signature, so that an inner loop is just another call."""
    total, step, at, task_divisor, body, calls = loop[0], loop[1], loop[2], loop[3], loop[4], loop[5]
    start, stop = 0, total
    if task_divisor:
        start = registers[TASK] // task_divisor % ((total + step - 1) // step) * step
        stop = start + 1
    arguments = after(registers, REGISTERS)
    while start < stop:
        left = total - start
        registers[at] = start
        registers[at + 1] = step if step < left else left
        registers[at + 2] = start == 0
        registers[at + 3] = left <= step
        call = words_at(body)
        for _ in range(calls):
            kernel, words, terms = call[0], call[1], call[2]
            for index in range(words):
                arguments[index] = call[3 + index]
            call = after(call, 3 + words)
            for _ in range(terms):
                arguments[call[0]] += registers[call[1]] * call[2]
                call = after(call, 3)
            call_kernel(kernel, arguments, registers)
        start += step
