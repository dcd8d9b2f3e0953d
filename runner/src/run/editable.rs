//! Editable Python installs in a venv outside the project, for a workspace that is not at the project's path.

use std::{collections::BTreeMap, ffi::OsString, fs, io};

use crate::{
    base::files,
    job::{Job, Places},
};

const SCRIPTS: [(&str, &str); 2] = [
    ("sitecustomize.py", include_str!("../../hooks/sitecustomize.py")),
    ("terrarium_relocate.py", include_str!("../../hooks/terrarium_relocate.py")),
];

/// Has every Python of the step look in the workspace for what it would look for in the checkout.
pub(super) fn relocate(job: &Job, places: &Places, env: &mut BTreeMap<OsString, OsString>) -> io::Result<()> {
    let source = &job.setting.source;
    if places.workspace == *source || job.python_with_the_checkout().is_none() {
        return Ok(());
    }
    let folder = places.inbox.join("relocate");
    fs::create_dir(&folder)?;
    for (name, text) in SCRIPTS {
        fs::write(folder.join(name), text)?;
    }
    fs::write(folder.join("paths"), [files::bytes(source), files::bytes(&places.workspace)].join(&0))?;
    let mut search_path = OsString::from(folder);
    if let Some(of_the_policy) = env.get(&OsString::from("PYTHONPATH")) {
        search_path.push(":");
        search_path.push(of_the_policy);
    }
    env.insert("PYTHONPATH".into(), search_path);
    Ok(())
}
