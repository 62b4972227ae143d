//! Ties each rollup's name to one meaning, since counts of another would pause every partition.

use bidtally_plan::Rollup;

use super::Settings;
use crate::StartError::{self, Failed, Mismatch};

/// Notes the meaning of each rollup that is new to the cluster, unless another has changed its own.
pub fn check(settings: &Settings) -> Result<(), StartError> {
    let objects = settings.state.objects();
    let name_of = |rollup: &Rollup| format!("rollups/{}", rollup.name);
    let text_of = |rollup: &Rollup| format!("{{\"version\":1,\"id\":\"{:016x}\"}}\n", rollup.id);
    let is_noted = |rollup: &Rollup| {
        let (name, mut stored) = (name_of(rollup), Vec::new());
        match objects.download(&name, &mut stored).map_err(Failed)? {
            true if stored != text_of(rollup).as_bytes() => Err(Mismatch(format!(
                "the cluster has the rollup `{}` with another meaning; give the changed rollup a \
                 new name, or undo the change. If it has never counted anything, delete the object \
                 `{name}` in {}",
                rollup.name,
                settings.state.place()
            ))),
            is_noted => Ok(is_noted),
        }
    };
    let mut new = Vec::new();
    for rollup in &settings.config.plan.rollups {
        new.extend((!is_noted(rollup)?).then_some(rollup));
    }
    for rollup in new {
        if !objects.create(&name_of(rollup), text_of(rollup).as_bytes()).map_err(Failed)? {
            is_noted(rollup)?;
        }
    }
    Ok(())
}
