//! The three places in the project. This is all that refine writes there: by descriptor, never
//! through a link, and never over anything.

use std::{
    fs::File,
    io::{self, Read, Write},
    os::{fd::OwnedFd, unix::fs::MetadataExt},
    path::Path,
};

use rustix::{
    fs::{AtFlags, Dir, Mode, OFlags, mkdirat, open, openat, unlinkat},
    io::Errno,
};
use terrarium_receipt::{RunId, text};
use terrarium_runner::{Context, Error, Result};

use super::{
    Kind,
    choice::Suggestion,
    page::{self, WrittenSuggestion},
    settings::Settings,
};

const NO_LINK: OFlags = OFlags::NOFOLLOW.union(OFlags::NONBLOCK).union(OFlags::CLOEXEC);
const LARGEST_INBOX: u64 = 16 << 20;
/// A draft's front matter is within this many bytes.
const HEAD: u64 = 8 << 10;

pub(super) struct SuggestionFiles<'a> {
    pub(super) project: &'a Path,
    pub(super) settings: &'a Settings,
}

fn unfit(path: &str, why: &str) -> Error {
    Error::input(format!("suggestions cannot go to {path}: {why}"))
        .hint("move it away, or name another place in .terrarium/refine.toml")
}

fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}

fn read(file: &File, most: u64) -> io::Result<String> {
    let mut bytes = Vec::new();
    file.take(most).read_to_end(&mut bytes)?;
    Ok(text::decode(&bytes).unwrap_or_else(|_| String::from_utf8_lossy(&bytes)).into_owned())
}

impl SuggestionFiles<'_> {
    /// Every suggestion that is there, with its file. A place that is not fit to write is an error.
    pub(super) fn survey(&self) -> Result<Vec<(String, WrittenSuggestion)>> {
        let [adrs, prds, inbox] = Kind::ALL.map(|kind| self.settings.place(kind));
        let mut found = Vec::new();
        for place in [adrs].into_iter().chain((prds != adrs).then_some(prds)) {
            let Some(folder) = self.folder(place, false)? else { continue };
            for entry in Dir::read_from(&folder).at("read", place.as_ref())? {
                let entry = entry.at("read", place.as_ref())?;
                let Some(name) = entry.file_name().to_str().ok().filter(|name| name.ends_with(".md")) else {
                    continue;
                };
                let file = openat(&folder, name, NO_LINK, Mode::empty()).ok().map(File::from);
                let draft = file.and_then(|file| page::read_draft(&read(&file, HEAD).ok()?));
                found.extend(draft.map(|draft| (format!("{place}/{name}"), draft)));
            }
        }
        found.sort_by(|a, b| a.0.cmp(&b.0));
        if let Some((_, text)) = self.inbox(false)? {
            found.extend(page::read_inbox(&text).into_iter().flatten().map(|item| (inbox.to_owned(), item)));
        }
        Ok(found)
    }

    /// Where a suggestion goes, from the project's top.
    pub(super) fn path(&self, suggestion: &Suggestion) -> String {
        match (suggestion.kind, self.settings.place(suggestion.kind)) {
            (Kind::Inbox, inbox) => inbox.to_owned(),
            (_, folder) => format!("{folder}/{}", page::file_name(suggestion)),
        }
    }

    /// Says `false`, and writes nothing, if a draft's name is taken.
    pub(super) fn put(&self, suggestion: &Suggestion, run: RunId) -> Result<bool> {
        let path = self.path(suggestion);
        let gone = || Error::host(format!("the folder of {path} was removed as it was made"));
        let fill =
            |mut file: &File, text: &str| file.write_all(text.as_bytes()).and_then(|()| file.sync_data());
        if suggestion.kind == Kind::Inbox {
            let (file, old) = self.inbox(true)?.ok_or_else(gone)?;
            let head = if old.trim().is_empty() { page::inbox_head() } else { String::new() };
            let length = file.metadata().at("read", path.as_ref())?.len();
            let filled = fill(&file, &(head + &page::item(suggestion, run)));
            if filled.is_err()
                && let Err(error) = file.set_len(length)
            {
                tracing::warn!(%error, path, "a half-written item could not be taken out of the inbox");
            }
            return filled.at("write", path.as_ref()).map(|()| true);
        }
        let (folder, name) = split(&path);
        let folder = self.folder(folder, true)?.ok_or_else(gone)?;
        let flags = NO_LINK | OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
        let file = match openat(&folder, name, flags, Mode::from_raw_mode(0o666)) {
            Err(Errno::EXIST) => return Ok(false),
            opened => File::from(opened.at("write", path.as_ref())?),
        };
        let filled = fill(&file, &page::draft(suggestion, run));
        if filled.is_err()
            && let Err(error) = unlinkat(&folder, name, AtFlags::empty())
        {
            tracing::warn!(%error, path, "a half-written draft could not be removed");
        }
        filled.at("write", path.as_ref()).map(|()| true)
    }

    fn folder(&self, path: &str, make: bool) -> Result<Option<OwnedFd>> {
        let flags = NO_LINK | OFlags::DIRECTORY;
        let mut folder = open(self.project, flags, Mode::empty()).at("open", self.project)?;
        for name in path.split('/').filter(|name| !name.is_empty()) {
            match make.then(|| mkdirat(&folder, name, Mode::from_raw_mode(0o777))) {
                None | Some(Err(Errno::EXIST)) => {}
                Some(made) => made.at("make", path.as_ref())?,
            }
            folder = match openat(&folder, name, flags, Mode::empty()) {
                Err(Errno::NOENT) => return Ok(None),
                Err(Errno::LOOP | Errno::NOTDIR) => {
                    return Err(unfit(path, &format!("{name} is a link or a file")));
                }
                opened => opened.at("open", path.as_ref())?,
            };
        }
        Ok(Some(folder))
    }

    /// The inbox and its text, if there is one.
    fn inbox(&self, to_append: bool) -> Result<Option<(File, String)>> {
        let path = self.settings.place(Kind::Inbox);
        let (folder, name) = split(path);
        let Some(folder) = self.folder(folder, to_append)? else { return Ok(None) };
        let access = if to_append { OFlags::RDWR | OFlags::APPEND | OFlags::CREATE } else { OFlags::RDONLY };
        let mut file = match openat(&folder, name, NO_LINK | access, Mode::from_raw_mode(0o666)) {
            Err(Errno::NOENT) => return Ok(None),
            Err(Errno::LOOP) => return Err(unfit(path, "it is a link")),
            opened => File::from(opened.at("open", path.as_ref())?),
        };
        let found = file.metadata().at("read", path.as_ref())?;
        if !found.is_file() || found.nlink() > 1 || found.len() > LARGEST_INBOX {
            return Err(unfit(path, "it is not a regular file with one name, of at most 16 MiB"));
        }
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).at("read", path.as_ref())?;
        // What is added is UTF-8, so the rest must be.
        match text::decode(&bytes).ok().filter(|_| str::from_utf8(&bytes).is_ok() && !bytes.contains(&0)) {
            Some(text) if page::read_inbox(&text).is_some() => Ok(Some((file, text.into_owned()))),
            Some(_) => Err(unfit(path, "refine did not begin this file")),
            None => Err(unfit(path, "it is not UTF-8")),
        }
    }
}
