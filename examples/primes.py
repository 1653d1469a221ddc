"""The program of docs/python.md: counts primes with mpi4py, and gives the last rank the most work."""

from mpi4py import MPI

BLOCK = 100_000


def count_primes(start, stop):
    count = 0
    for number in range(max(start, 2), stop):
        for divisor in range(2, int(number**0.5) + 1):
            if number % divisor == 0:
                break
        else:
            count += 1
    return count


def main():
    world = MPI.COMM_WORLD
    own = count_primes(world.rank**2 * BLOCK, (world.rank + 1) ** 2 * BLOCK)
    counts = world.gather(own)
    if world.rank == 0:
        print(sum(counts), "primes")


main()
