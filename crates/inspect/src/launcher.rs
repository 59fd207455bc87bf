//! Programs that copy their own environment to other hosts, where the recorder's file may be missing.
//!
//! Such a program is kept from seeing the recorder's variables. It is still recorded, and so is what it
//! starts on this host, so taking another program for one costs little.

use crate::file_name;

/// How the names of MPI launchers start, with their variants: `mpiexec.hydra`, `mpirun_rsh`.
const FAMILIES: [&str; 3] = ["mpirun", "mpiexec", "oshrun"];

const NAMES: &[&str] = &[
    "orterun",
    "prterun",
    "prun",
    "prte",
    "charmrun", // Open MPI, PRRTE, Charm++
    "srun",
    "sbatch",
    "salloc", // Slurm
    "aprun",
    "jsrun",
    "lrun",
    "flux", // Cray, IBM, Flux
    "qsub",
    "qrsh",
    "pbsdsh",
    "pbs_tmrsh", // PBS, Grid Engine
    "bsub",
    "blaunch",
    "lsrun",
    "lsgrun", // LSF
    "condor_submit",
    "ssh",
    "rsh",
    "pdsh",
    "clush",
];

/// What a launcher of any name is told: how many ranks, and on which hosts.
const OPTIONS: &[&str] = &["np", "ppn", "nnodes", "hosts", "hostfile", "machinefile", "nodefile", "nodelist"];

/// How the names of the libraries start through which any program can submit jobs or start tasks.
const CLIENTS: &[&str] =
    &["libslurm", "libflux-core.", "libprrte.", "libpbs.", "libtorque.", "libbat.", "liblsf.", "libdrmaa"];

/// Judges by the command line. A script's name comes second, after its interpreter's.
pub fn is_launcher<'a>(mut arguments: impl Iterator<Item = &'a [u8]> + Clone) -> bool {
    let is_named = |word: &[u8]| {
        let name = file_name(word);
        let stem = name.split(|&byte| byte == b'.').next().unwrap_or(name);
        FAMILIES.iter().any(|family| name.starts_with(family.as_bytes()))
            || NAMES.iter().any(|known| known.as_bytes() == stem)
    };
    let is_option = |word: &[u8]| {
        let option = word.strip_prefix(b"--").or_else(|| word.strip_prefix(b"-"));
        let name = option.and_then(|option| option.split(|&byte| byte == b'=').next());
        name.is_some_and(|name| OPTIONS.iter().any(|known| known.as_bytes() == name))
    };
    arguments.clone().take(2).any(is_named) || arguments.any(is_option)
}

/// Whether a program that has this library can act as a launcher.
pub fn is_client_library(path: &[u8]) -> bool {
    let name = file_name(path);
    CLIENTS.iter().any(|client| name.starts_with(client.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn launches(command: &str) -> bool {
        is_launcher(command.split(' ').map(str::as_bytes))
    }

    #[test]
    fn a_launcher_is_known_by_its_name_its_script_or_its_options() {
        for command in [
            "/opt/intel/bin/mpiexec.hydra -n 2 ./app",
            "mpirun_rsh a b ./app",
            "/bin/sh /usr/bin/aprun.sh ./app",
            "site-wrapper -np 8 ./app",
            "python3 -m launch --hostfile=hosts job.py",
        ] {
            assert!(launches(command), "{command}");
        }
        for command in ["sshd -D", "prune", "server --host a -n 4", "cat a srun", "grep np", ""] {
            assert!(!launches(command), "{command}");
        }
    }

    #[test]
    fn a_scheduler_is_known_by_its_library() {
        assert!(is_client_library(b"/usr/lib/slurm/libslurmfull.so"));
        assert!(!is_client_library(b"/libslurm/libbattery.so.1"));
    }
}
