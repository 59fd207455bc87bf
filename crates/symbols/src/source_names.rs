//! Gives Fortran's procedures and OpenMP's outlined functions the names that they have in the source.

/// What gcc and clang append to a function's name for the body of one of its parallel regions or tasks.
const OUTLINED: [&str; 3] = ["._omp_fn.", "._omp_cpyfn.", ".omp_outlined"];

/// The function that an OpenMP region was outlined from.
pub(crate) fn outlined_from(name: &str) -> Option<&str> {
    OUTLINED.iter().find_map(|mark| Some(name.split_once(mark)?.0)).filter(|parent| !parent.is_empty())
}

/// `module::procedure`, from the symbol that gfortran, Intel's compilers or flang make of it.
pub(crate) fn fortran(symbol: &str) -> Option<String> {
    // Fortran has no letter case, so compilers write its names in lower case and their own marks in upper.
    let is_name = |name: &&str| {
        name.starts_with(|c: char| c.is_ascii_lowercase())
            && name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_')
    };
    let names: Vec<&str> = if let Some(scoped) = symbol.strip_prefix("_Q") {
        scoped.strip_prefix(['M', 'F', 'P'])?.split(['S', 'F', 'P']).filter(|name| !name.is_empty()).collect()
    } else {
        let gnu = || symbol.strip_prefix("__")?.split_once("_MOD_");
        let (module, procedure) = gnu().or_else(|| symbol.strip_suffix('_')?.split_once("_mp_"))?;
        // A submodule follows its module after a dot.
        module.split('.').chain([procedure]).collect()
    };
    (!names.is_empty() && names.iter().all(is_name)).then(|| names.join("::"))
}
