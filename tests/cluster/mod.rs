//! Jobs of many tasks: merging, and the real Slurm, Open MPI and Spark.

mod merge;
mod mpi;
mod namespace;
mod slurm;
mod spark;
mod srun_forms;
