//! Writes the definitions that the registry has collected, and each string before its first use.

use super::registry::{Parameter, Registry};
use rtrace_otf2::*;
use std::mem::take;

pub struct DefinitionWriter<'a> {
    pub registry: Registry,
    pub out: Definitions<'a>,
    strings_written: usize,
}

impl<'a> DefinitionWriter<'a> {
    /// The root of the system tree.
    pub const MACHINE: NodeRef = NodeRef(0);
    pub const MPI_IO: IoParadigmRef = IoParadigmRef(0);
    pub const POSIX_IO: IoParadigmRef = IoParadigmRef(1);

    pub fn new(registry: Registry, out: Definitions<'a>) -> Self {
        Self { registry, out, strings_written: 0 }
    }

    /// Interns a string, and defines all strings that are not defined yet.
    pub fn text(&mut self, text: &str) -> Result<StringRef> {
        let id = self.registry.intern(text);
        for at in self.strings_written..self.registry.strings.len() {
            self.out.string(StringRef(at as u32), &self.registry.strings[at])?;
        }
        self.strings_written = self.registry.strings.len();
        Ok(id)
    }

    pub fn attributes(&mut self) -> Result {
        for (id, (name, description, kind)) in (0..).zip(take(&mut self.registry.attributes)) {
            let (name, description) = (self.text(name)?, self.text(description)?);
            self.out.attribute(AttributeRef(id), name, description, kind)?;
        }
        Ok(())
    }

    pub fn regions(&mut self) -> Result {
        for (id, region) in (0..).map(RegionRef).zip(take(&mut self.registry.regions)) {
            let (name, symbol) = (self.text(&region.name)?, self.text(&region.symbol)?);
            let description = self.text(&region.description)?;
            let (file, line) = match &region.source {
                Some(source) => (self.text(&source.file)?, source.line),
                None if region.paradigm == Paradigm::MPI => (self.text("MPI")?, 0),
                None => (StringRef::NONE, 0),
            };
            self.out.region(id, name, symbol, description, region.role, region.paradigm, file, line)?;
        }
        Ok(())
    }

    pub fn files(&mut self) -> Result {
        for at in 0..self.registry.files.len() {
            let name = self.text(&self.registry.files[at].clone())?;
            self.out.file(FileRef(at as u32), name, Self::MACHINE)?;
        }
        Ok(())
    }

    pub fn parameters(&mut self) -> Result {
        for (id, parameter) in (0..).map(ParameterRef).zip(take(&mut self.registry.parameters)) {
            match parameter {
                Parameter::Text(name) => self.text(name).and_then(|name| self.out.text_parameter(id, name))?,
                Parameter::Number(name) => self.text(name).and_then(|name| self.out.number_parameter(id, name))?,
            }
        }
        Ok(())
    }

    pub fn metrics(&mut self) -> Result {
        let mut member_ids = (0..).map(MetricMemberRef);
        for (id, metric) in (0..).map(MetricRef).zip(take(&mut self.registry.metrics)) {
            let mut members = vec![];
            for (member, id) in metric.members.iter().zip(&mut member_ids) {
                let (name, description, unit) =
                    (self.text(&member.name)?, self.text(&member.description)?, self.text(member.unit)?);
                self.out.metric_member(
                    id,
                    name,
                    description,
                    member.kind,
                    member.mode,
                    member.values,
                    member.exponent,
                    unit,
                )?;
                members.push(id);
            }
            self.out.metric(id, &members, metric.occurrence)?;
        }
        Ok(())
    }
}
