//! A repository's config, as git reads it from all its files.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use super::{Repository, call::fields_of};
use crate::{Error, Result, content::patch::ObjectFormat};

impl ObjectFormat {
    /// The format of the repository around `folder`. Outside of one, it is git's usual format.
    pub fn around(folder: &Path) -> Self {
        let settings = Repository::around(folder).and_then(|repository| repository.settings().ok());
        match settings.as_ref().and_then(|settings| settings.get("extensions.objectformat")) {
            Some("sha256") => Self::Sha256,
            _ => Self::Sha1,
        }
    }
}

/// The last value of each key. git gives the section and the key in lower case, and the name between them as it is.
#[derive(Clone, Debug, Default)]
pub(crate) struct Settings(BTreeMap<String, String>);

impl Repository {
    pub(crate) fn settings(&self) -> Result<Settings> {
        let listed = self.ask(&["config", "-z", "--list"])?;
        let mut settings = Settings::default();
        for field in fields_of(&listed).map(String::from_utf8_lossy) {
            // A key with no value is true.
            let (key, value) = field.split_once('\n').unwrap_or((&field, "true"));
            settings.0.insert(key.to_owned(), value.to_owned());
        }
        // Such a name cannot be given to `git -c`, so what it stands for could not be switched off.
        let names = ["filter", "hook"].into_iter().flat_map(|section| settings.sections(section));
        if let Some(name) = names.into_iter().find(|name| name.contains(['=', char::REPLACEMENT_CHARACTER])) {
            return Err(Error::input(format!("git's config has a filter or a hook named {name:?}"))
                .hint("give it a name of letters, digits and dashes"));
        }
        Ok(settings)
    }
}

impl Settings {
    pub(crate) fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    /// Whether `key` is set, and to one of git's words for false.
    pub(crate) fn is_off(&self, key: &str) -> bool {
        self.get(key).is_some_and(|value| ["false", "no", "off", "0", ""].contains(&&*value.to_lowercase()))
    }

    /// The names of the sections of this kind, such as `lfs` for `[filter "lfs"]`.
    pub(crate) fn sections(&self, kind: &str) -> BTreeSet<&str> {
        let rests = self.0.keys().filter_map(|key| key.strip_prefix(kind)?.strip_prefix('.'));
        rests.filter_map(|rest| Some(rest.rsplit_once('.')?.0)).collect()
    }

    /// Whether a program is configured for the filter `name`.
    pub(crate) fn has_filter(&self, name: &str) -> bool {
        let is_set =
            |key| self.get(&format!("filter.{name}.{key}")).is_some_and(|command| !command.is_empty());
        ["clean", "smudge", "process"].into_iter().any(is_set)
    }

    /// In a partial clone, the remote that has the missing objects.
    pub(crate) fn promisor(&self) -> Option<&str> {
        let promises = |name: &&str| {
            let key = format!("remote.{name}.promisor");
            self.get(&key).is_some() && !self.is_off(&key)
        };
        self.get("extensions.partialclone").or_else(|| self.sections("remote").into_iter().find(promises))
    }
}
