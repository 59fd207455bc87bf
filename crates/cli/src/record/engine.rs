//! Where a recording was made: what Slurm, MPI or Spark say about this task.

use heaplapse_format::Labels;

/// Each label with the variables that may hold it. The first that is set wins.
const SOURCES: [(&str, &[&str]); 9] = [
    ("job", &["SLURM_JOB_ID", "SLURM_JOBID"]),
    ("array_job", &["SLURM_ARRAY_JOB_ID"]),
    ("array_index", &["SLURM_ARRAY_TASK_ID"]),
    ("step", &["SLURM_STEP_ID", "SLURM_STEPID"]),
    ("rank", &["OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "MV2_COMM_WORLD_RANK", "PALS_RANKID"]),
    ("tasks", &["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE"]),
    ("mpi_job", &["PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "PALS_APID", "PMI_JOBID", "PMI_KVSNAME"]),
    ("application", &["SPARK_APPLICATION_ID"]),
    ("executor", &["SPARK_EXECUTOR_ID"]),
];

pub(crate) fn labels() -> Labels {
    labels_from(|name| std::env::var(name).ok())
}

fn labels_from(variable: impl Fn(&str) -> Option<String>) -> Labels {
    let value = |name: &str| variable(name).filter(|value| !value.is_empty());
    let mut labels: Labels = SOURCES
        .iter()
        .filter_map(|(label, names)| Some((label.to_string(), names.iter().find_map(|name| value(name))?)))
        .collect();
    // SLURM_PROCID comes last: under mpirun it numbers MPI's daemons, and in a batch script it is always 0.
    if labels.contains_key("step") {
        for (label, name) in [("rank", "SLURM_PROCID"), ("tasks", "SLURM_STEP_NUM_TASKS")] {
            if let Some(value) = value(name) {
                labels.entry(label.into()).or_insert(value);
            }
        }
    } else if labels.contains_key("job") && value("ENVIRONMENT").as_deref() == Some("BATCH") {
        labels.insert("step".into(), "batch".into());
    }
    labels
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels_of(environment: &str) -> String {
        let find = |name: &str| {
            environment.split(' ').find_map(|pair| Some(pair.strip_prefix(name)?.strip_prefix('=')?.into()))
        };
        labels_from(find).iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn no_engine_gives_no_labels() {
        assert_eq!(labels_of("HOME=/root ENVIRONMENT=BATCH SLURM_JOB_ID="), "");
    }

    #[test]
    fn a_slurm_task_has_a_rank_and_a_batch_script_has_none() {
        assert_eq!(labels_of("SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_PROCID=3"), "job=7 rank=3 step=0");
        assert_eq!(
            labels_of("SLURM_JOB_ID=8 SLURM_ARRAY_TASK_ID=2 SLURM_PROCID=0 ENVIRONMENT=BATCH"),
            "array_index=2 job=8 step=batch"
        );
    }

    #[test]
    fn a_launcher_names_its_job_and_its_size() {
        assert_eq!(
            labels_of("OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=4 PMIX_NAMESPACE=prterun-a-7@1"),
            "mpi_job=prterun-a-7@1 rank=1 tasks=4"
        );
    }

    #[test]
    fn the_mpi_rank_wins_over_the_slurm_task() {
        assert_eq!(
            labels_of("SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_PROCID=1 OMPI_COMM_WORLD_RANK=5"),
            "job=7 rank=5 step=0"
        );
    }
}
