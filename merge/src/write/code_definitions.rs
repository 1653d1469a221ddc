//! The definitions of regions, markers and metrics.

use super::{
    code::Metric,
    definitions::Writer,
    names::{MARKER, PREDECESSOR},
};
use rtrace_otf2::*;

struct Member<'a> {
    name: &'a str,
    description: &'a str,
    kind: MetricType,
    mode: MetricMode,
    values: Type,
    is_nanoseconds: bool,
}

impl Writer<'_> {
    pub(super) fn regions(&mut self) -> Result {
        for (id, region) in (0..).map(RegionRef).zip(self.refs.regions.clone()) {
            let (name, symbol, nothing) = (self.text(&region.name)?, self.text(&region.symbol)?, self.text("")?);
            let (file, line) = match &region.source {
                Some(source) => (self.text(&source.file)?, source.line),
                None if region.paradigm == Paradigm::MPI => (self.text("MPI")?, 0),
                None => (StringRef::NONE, 0),
            };
            self.out.region(id, name, symbol, nothing, region.role, region.paradigm, file, line)?;
        }
        Ok(())
    }

    pub(super) fn parameters(&mut self) -> Result {
        let has_tasks = self.job.surveys.iter().any(|survey| !survey.tasks.is_empty());
        if self.refs.code.has_markers || has_tasks {
            let name = self.text("Marker")?;
            self.out.text_parameter(MARKER, name)?;
        }
        if has_tasks {
            let name = self.text("Predecessor")?;
            self.out.number_parameter(PREDECESSOR, name)?;
        }
        Ok(())
    }

    pub(super) fn metrics(&mut self) -> Result {
        let mut ids = (0..).map(MetricMemberRef);
        for (id, metric) in (0..).map(MetricRef).zip(self.refs.code.metrics.clone()) {
            let (kind, mode, values) = (MetricType::OTHER, MetricMode::FROM_NOW_ON, Type::UINT64);
            let plain = Member { name: "", description: "", kind, mode, values, is_nanoseconds: false };
            let members = match &metric {
                Metric::Cpu => {
                    vec![Member { name: "CPU", description: "The processor that the thread runs on", ..plain }]
                }
                Metric::Counter(name, values) => {
                    vec![Member { name, kind: MetricType::USER, values: *values, ..plain }]
                }
                Metric::Totals => (self.job.source.hosts[0].functions.metrics.iter())
                    .map(|total| Member {
                        name: &total.name,
                        description: &total.description,
                        mode: MetricMode::SINCE_START,
                        is_nanoseconds: total.is_nanoseconds,
                        ..plain
                    })
                    .collect(),
            };
            let members: Vec<_> =
                members.iter().zip(&mut ids).map(|(member, id)| self.member(id, member)).collect::<Result<_>>()?;
            let occurrence = if metric == Metric::Totals { Occurrence::WITH_REGIONS } else { Occurrence::ANY_TIME };
            self.out.metric(id, &members, occurrence)?;
        }
        Ok(())
    }

    fn member(&mut self, id: MetricMemberRef, member: &Member<'_>) -> Result<MetricMemberRef> {
        let (unit, exponent) = if member.is_nanoseconds { ("s", -9) } else { ("#", 0) };
        let (name, description, unit) = (self.text(member.name)?, self.text(member.description)?, self.text(unit)?);
        self.out.metric_member(id, name, description, member.kind, member.mode, member.values, exponent, unit)?;
        Ok(id)
    }
}
