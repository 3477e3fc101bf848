"""Training on several processes or machines, over MPI. Without `mpiexec`, a script is a world of one."""

from shapegrad.distributed.collectives import all_reduce, barrier, broadcast, rank, world_size
from shapegrad.distributed.parallel import DataParallel

__all__ = ["DataParallel", "all_reduce", "barrier", "broadcast", "rank", "world_size"]
