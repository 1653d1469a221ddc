//! The regions, markers and counters of `rtrace.h`, and other programs' USDT probes.

use crate::{
    call::Moment,
    hosts::Host,
    job::Job,
    output::{Class, MetricMember, Parameter, ProcessContext, Region, Registry, Timeline, Timelines, Visit},
    source::{Source, SurveyContext},
};
use anyhow::Result;
use rtrace_otf2::{MetricRef, MetricType, Occurrence, Paradigm, ParameterRef, RegionRef, RegionRole, StringRef, Type};
use rtrace_probes::layout::{Annotation, Note};
use rtrace_spool::{Event, Text};
use rustc_hash::{FxHashMap, FxHashSet};
use std::{borrow::Cow, collections::BTreeSet};

/// The key is the region's reference.
static ANNOTATED: Class = Class::USER_CODE;

#[derive(Clone, Copy)]
enum Definition {
    Region(RegionRef),
    Marker(ParameterRef, StringRef),
    Counter(MetricRef, Type),
}

pub struct Annotations {
    /// By `group` and name.
    known: FxHashMap<Annotation::Type, FxHashMap<String, Definition>>,
}

/// Kinds of annotation that share their definitions: an end belongs to its begin.
fn group(kind: Annotation::Type) -> Annotation::Type {
    if kind == Annotation::END { Annotation::BEGIN } else { kind }
}

/// One of rtrace's own annotations has its name in its event, and another program's probe in the metadata.
fn name_of<'a>(host: &'a Host, note: &Note, name: Text<'a>) -> Cow<'a, str> {
    if note.function == 0 { name.get() } else { host.functions.get(note.function).name.as_str().into() }
}

impl Source for Annotations {
    /// The names in each `group`.
    type Survey = FxHashMap<Annotation::Type, FxHashSet<String>>;
    type State<'a> = ();

    #[inline(always)]
    fn survey(survey: &mut Self::Survey, context: &mut SurveyContext<'_>, event: &Event<'_>, _: u64) {
        if let Event::Annotation { kind, note, name } = event {
            let (names, name) = (survey.entry(group(*kind)).or_default(), name_of(context.host, note, *name));
            if !names.contains(&*name) {
                names.insert(name.into());
            }
            context.show_thread();
        }
    }

    fn define(_: &Job<'_>, surveys: Vec<Self::Survey>, registry: &mut Registry) -> Self {
        let all =
            surveys.into_iter().flatten().flat_map(|(kind, names)| names.into_iter().map(move |name| (kind, name)));
        let (mut known, mut marker) = (FxHashMap::<_, FxHashMap<_, _>>::default(), None);
        for (kind, name) in all.collect::<BTreeSet<_>>() {
            let mut counter = |values| {
                let member = MetricMember { kind: MetricType::USER, values, ..MetricMember::new(&name, "") };
                Definition::Counter(registry.add_metric(vec![member], Occurrence::ANY_TIME), values)
            };
            let definition = match kind {
                Annotation::COUNTER => counter(Type::INT64),
                Annotation::REAL_COUNTER => counter(Type::DOUBLE),
                Annotation::BEGIN => {
                    Definition::Region(registry.add_region(Region::new(&name, Paradigm::USER, RegionRole::CODE)))
                }
                Annotation::MARKER => {
                    let parameter = *marker.get_or_insert_with(|| registry.add_parameter(Parameter::Text("Marker")));
                    Definition::Marker(parameter, registry.intern(&name))
                }
                _ => continue,
            };
            known.entry(kind).or_default().insert(name, definition);
        }
        Self { known }
    }

    fn begin_process(&self, _: ProcessContext<'_>) {}

    #[inline(always)]
    fn write<'a>(
        &'a self,
        _: &mut (),
        timeline: &mut Timeline<'a>,
        _: &mut Timelines<'a>,
        event: &Event<'_>,
        moment: Moment<'_>,
    ) -> Result<()> {
        let Event::Annotation { kind, note, name } = event else { return Ok(()) };
        self.annotate(timeline, *kind, note, &name_of(timeline.context.host, note, *name), moment)
    }
}

impl Annotations {
    fn annotate(
        &self,
        timeline: &mut Timeline<'_>,
        kind: Annotation::Type,
        note: &Note,
        name: &str,
        moment: Moment<'_>,
    ) -> Result<()> {
        let Some(&definition) = self.known.get(&group(kind)).and_then(|known| known.get(name)) else { return Ok(()) };
        let time = moment.time;
        match definition {
            Definition::Region(region) if kind == Annotation::BEGIN => {
                let is_shown = note.hidden == 0 && timeline.context.is_on(time);
                timeline.begin_region(Visit::new(&ANNOTATED, region.0.into(), is_shown.then_some(region)), moment)
            }
            Definition::Region(region) => {
                // An end may lack its begin after a loss, or in a forked child, which ends what its parent began.
                let may_lack_begin = timeline.lost.is_some()
                    || timeline.context.process.began_unseen_at(time) && timeline.nesting.innermost().is_none();
                let was_open =
                    timeline.nesting.end_region(|visit| visit.is(&ANNOTATED) && visit.key == u64::from(region.0));
                timeline.counts.misnested += u64::from(!was_open && !may_lack_begin);
                timeline.write_closed(moment)
            }
            Definition::Marker(parameter, text) => {
                Ok(timeline.location.at(time)?.text_parameter(time, parameter, text)?)
            }
            Definition::Counter(metric, values) => {
                Ok(timeline.location.at(time)?.metric(time, metric, values, [note.value].into_iter())?)
            }
        }
    }
}
