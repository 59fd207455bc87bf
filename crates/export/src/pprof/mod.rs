//! pprof's gzipped protocol buffer, as a heap profile like Go's.

mod proto;

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use heaplapse_analysis::{Frame, Listing, Memory, Metric, Scope, Site, Unit, text};
use heaplapse_format::{Location, LocationId, ModuleId, StackId};
use prost::Message;
use rustc_hash::FxHashMap;

use crate::{Export, NO_STACK, Result, is_program};

impl Export<'_> {
    /// The profile opens on `metric`, or else on `inuse_space`. A metric that is not among the four usual
    /// sample types is added as a fifth; those of mapped memory have none and are ignored. One of I/O
    /// makes a profile of the I/O sites instead.
    pub fn pprof_by(&self, metric: Option<Metric>, out: &mut dyn Write) -> Result<()> {
        metric.map_or(Ok(()), |metric| self.check_measured(metric))?;
        let (shown, fifth_unit) = match metric {
            Some(metric) if metric.is_of_io() => return self.io_profile(metric, out),
            Some(Metric::Allocations) => ("alloc_objects", None),
            Some(Metric::AllocatedBytes) => ("alloc_space", None),
            Some(Metric::PeakBytes) => ("peak_space", Some("bytes")),
            Some(Metric::Frees) => ("freed_objects", Some("count")),
            Some(Metric::Temporary) => ("temporary_objects", Some("count")),
            Some(Metric::LeakedBytes) | None => ("inuse_space", None),
            Some(other) if other.memory() == Some(Memory::Mapped) => ("inuse_space", None),
            Some(other) => (other.key(), Some(unit_of(other))),
        };
        let usual = [
            ("alloc_objects", "count"),
            ("alloc_space", "bytes"),
            ("inuse_objects", "count"),
            ("inuse_space", "bytes"),
        ];
        let mut builder = Builder::new(self);
        for (name, unit) in usual.into_iter().chain(fifth_unit.map(|unit| (shown, unit))) {
            let sample_type = builder.value_type(name, unit);
            builder.profile.sample_types.push(sample_type);
        }
        builder.profile.default_sample_type = builder.string(shown);
        let blocks = self.leaked_blocks()?;
        for site @ Site { stack, counters } in &self.seen_heap()?.sites {
            let blocks = blocks.get(stack).copied().unwrap_or(0);
            let usual = [counters.allocations, counters.allocated_bytes, blocks, counters.leaked_bytes];
            // The format's values are signed, and stored as these bits.
            let amount = |metric: Metric| metric.amount(&self.heap.site_figures(site)).unwrap_or(0) as u64;
            let fifth = fifth_unit.and(metric).map(amount);
            builder.sample(*stack, usual.into_iter().chain(fifth).collect());
        }
        builder.write(out)
    }

    fn io_profile(&self, shown: Metric, out: &mut dyn Write) -> Result<()> {
        let (mut builder, metrics) = (Builder::new(self), Metric::listed(Listing::Io));
        builder.profile.sample_types =
            metrics.clone().map(|metric| builder.value_type(metric.key(), unit_of(metric))).collect();
        builder.profile.default_sample_type = builder.string(shown.key());
        for site in self.seen_io_sites()? {
            builder.sample(
                site.stack,
                metrics.clone().map(|metric| metric.weight(&site.traffic.into())).collect(),
            );
        }
        builder.write(out)
    }

    /// How many blocks make up each site's `leaked_bytes`.
    fn leaked_blocks(&self) -> Result<FxHashMap<StackId, u64>> {
        let since_start = if self.scope.has_time_range() {
            // Processes that are out of the range's leaked bytes are out of its blocks too.
            let leaking = self.heap.processes.iter();
            let leaking = leaking.filter(|process| process.counters.is_some_and(|own| own.leaked_bytes > 0));
            let processes = Some(leaking.map(|process| process.id).collect());
            &self.recording.usage(&Scope { from_ns: None, processes, ..self.scope.clone() }, Memory::Heap)?
        } else {
            &self.heap
        };
        let blocks = |site: &Site| site.counters.allocations.saturating_sub(site.counters.frees);
        Ok(since_start.sites.iter().map(|site| (site.stack, blocks(site))).collect())
    }
}

fn unit_of(metric: Metric) -> &'static str {
    if metric.unit() == Unit::Bytes { "bytes" } else { "count" }
}

/// Gives each string, mapping, function and location its id on first use.
struct Builder<'a> {
    export: &'a Export<'a>,
    profile: proto::Profile,
    strings: FxHashMap<String, u64>,
    mappings: FxHashMap<ModuleId, u64>,
    functions: FxHashMap<(u64, u64), u64>,
    locations: FxHashMap<Option<LocationId>, u64>,
}

impl<'a> Builder<'a> {
    fn new(export: &'a Export<'a>) -> Self {
        let (recording, span) = (export.recording, export.recording.span_ns(export.scope));
        let profile = proto::Profile {
            time_nanos: recording.header().start_unix_ns.saturating_add(span.start),
            duration_nanos: span.end - span.start,
            // Nothing is sampled.
            period: 1,
            ..Default::default()
        };
        let (strings, mappings, functions, locations) = Default::default();
        let mut builder = Self { export, profile, strings, mappings, functions, locations };
        // The format wants the empty string first, and the main program's mapping.
        builder.string("");
        let mut modules = (0..).map(ModuleId).zip(recording.modules());
        if let Some((id, _)) =
            modules.find(|(id, module)| recording.language_of(*id).is_none() && is_program(module))
        {
            builder.mapping(id, 0);
        }
        builder.profile.period_type = Some(builder.value_type("space", "bytes"));
        let comments = [format!("command: {}", export.command())]
            .into_iter()
            .chain(export.remarks())
            .chain(export.listed_marks());
        builder.profile.comments = comments.map(|comment| builder.string(&comment)).collect();
        builder
    }

    fn write(self, out: &mut dyn Write) -> Result<()> {
        let mut zipped = GzEncoder::new(out, Compression::default());
        zipped.write_all(&self.profile.encode_to_vec())?;
        zipped.finish()?;
        Ok(())
    }

    fn string(&mut self, string: &str) -> u64 {
        let strings = &mut self.profile.strings;
        *self.strings.entry(text::visible(string).into()).or_insert_with_key(|string| {
            strings.push(string.clone());
            strings.len() as u64 - 1
        })
    }

    fn value_type(&mut self, name: &str, unit: &str) -> proto::ValueType {
        proto::ValueType { name: self.string(name), unit: self.string(unit) }
    }

    fn sample(&mut self, stack: StackId, values: Vec<u64>) {
        let recording = self.export.recording;
        let mut locations: Vec<_> = recording.locations_of(stack).map(|id| self.location(Some(id))).collect();
        if locations.is_empty() {
            locations.push(self.location(None));
        }
        let label = |name| proto::Label { key: self.string("allocator"), text: self.string(name) };
        let labels = recording.allocator_of(stack).map(label).into_iter().collect();
        self.profile.samples.push(proto::Sample { locations, values, labels });
    }

    /// `None` stands for a missing stack.
    fn location(&mut self, key: Option<LocationId>) -> u64 {
        if let Some(&id) = self.locations.get(&key) {
            return id;
        }
        let recording = self.export.recording;
        let frames: Vec<Frame> = key.into_iter().flat_map(|id| recording.frames_at(id)).collect();
        let mut location = proto::Location { id: self.locations.len() as u64 + 1, ..Default::default() };
        if let Some(Frame { location: Location::Code { module, address }, module: Some(_), .. }) =
            frames.first().copied()
        {
            (location.mapping, location.address) = (self.mapping(module, address), address);
        }
        for frame in &frames {
            let function = self.function(&frame.short_name(), &frame.name(), frame.file.unwrap_or(""));
            location.lines.push(proto::Line { function, line: frame.line.unwrap_or(0).into() });
        }
        if frames.is_empty() {
            location.lines.push(proto::Line { function: self.function(NO_STACK, "", ""), line: 0 });
        }
        self.locations.insert(key, location.id);
        self.profile.locations.push(location);
        self.locations.len() as u64
    }

    /// Addresses are the module's own, so its mapping starts at 0. It grows to hold `address`.
    fn mapping(&mut self, module: ModuleId, address: u64) -> u64 {
        let next = self.mappings.len() as u64 + 1;
        let id = *self.mappings.entry(module).or_insert(next);
        if id == next {
            let module = &self.export.recording.modules()[module.index()];
            let build_id: String = module.build_id.iter().map(|byte| format!("{byte:02x}")).collect();
            let (file, build_id) = (self.string(&module.path), self.string(&build_id));
            // These tell pprof that the names are final, so that it does not look for the module's file.
            let [has_functions, has_files, has_lines, has_inlined] = [true; 4];
            let mapping = proto::Mapping {
                id,
                limit: 0,
                file,
                build_id,
                has_functions,
                has_files,
                has_lines,
                has_inlined,
            };
            self.profile.mappings.push(mapping);
        }
        let limit = &mut self.profile.mappings[id as usize - 1].limit;
        *limit = address.saturating_add(1).max(*limit);
        id
    }

    fn function(&mut self, short_name: &str, full_name: &str, file: &str) -> u64 {
        let (name, system_name, file) = (self.string(short_name), self.string(full_name), self.string(file));
        let functions = &mut self.profile.functions;
        *self.functions.entry((system_name, file)).or_insert_with(|| {
            let id = functions.len() as u64 + 1;
            functions.push(proto::Function { id, name, system_name, file });
            id
        })
    }
}
