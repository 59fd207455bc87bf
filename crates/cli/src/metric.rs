//! Flags that name a metric.

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use heaplapse_analysis::{Listing, Metric};

/// Takes the key of a metric of these listings, with hyphens too, or one of its aliases.
pub(crate) fn parser(listings: &'static [Listing]) -> impl TypedValueParser<Value = Metric> {
    let metrics = || listings.iter().flat_map(|listing| Metric::listed(*listing));
    let value = |metric: Metric| {
        // clap borrows names for good, and a command is built once.
        let hyphenated: &str = metric.key().replace('_', "-").leak();
        PossibleValue::new(metric.key()).aliases(metric.aliases()).alias(hyphenated)
    };
    PossibleValuesParser::new(metrics().map(value)).try_map(move |typed| {
        metrics().find(|metric| value(*metric).matches(&typed, true)).ok_or("no such metric")
    })
}
