//! A SPANK plugin: `--heaplapse` on srun, sbatch or salloc starts each task under `heaplapse task`.
//!
//! Slurm loads it twice: into the submitting command ([`submit`]), and into slurmstepd on each node
//! ([`task`]). It does little itself, and nothing as root but remember the options and its mounts.

mod container;
mod options;
#[allow(unsafe_code)]
mod slurm;
mod submit;
mod task;
mod timing;
