//! Telling a revert from a change.
//!
//! When a child has git restore a file, git writes its own form of it: with other line ends, or without a filter
//! that the sandbox lacks. That form is not the child's work, and must never be written over the user's file.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{BufReader, Read},
    path::{Path, PathBuf},
};

use terrarium_receipt::{Change, Digest, Entry, EntryKind, Tree, TreePath};

use super::{
    Repository, Settings,
    index::{Conversion, conversions},
    lfs,
};
use crate::{Context, Error, Result, base::files, content::objects::Objects};

/// A file with new content.
struct Edit<'a> {
    change: &'a Change,
    /// Its path in the innermost repository around it.
    path: TreePath,
    before: Digest,
    after: Digest,
}

enum Finding {
    Work,
    /// git's form of the very content that the file had.
    Revert,
    /// git's stored form of another version, which only a filter could make into that version.
    StoredForm,
}

/// Gives each file of `output` that only git has rewritten its content from `input` again.
///
/// Returns the files for which that undid a change, because git wrote another version in a form that is of no use.
pub(crate) fn undo_conversions(
    source: &Path,
    input: &Tree,
    output: &mut Tree,
    objects: &Objects,
) -> Result<Vec<TreePath>> {
    let changes = input.diff(output);
    let mut left_out = Vec::new();
    for (repository, edits) in by_repository(source, &changes).into_values() {
        let settings = repository.settings()?;
        let paths: Vec<&TreePath> = edits.iter().map(|edit| &edit.path).collect();
        let conversions = conversions(repository.git(&["check-attr"]), &paths)?;
        for (edit, conversion) in edits.iter().zip(conversions) {
            let Change { path, after: Some(after), .. } = edit.change else { continue };
            match examine(&repository, &settings, edit, &conversion, objects)? {
                Finding::Work => continue,
                Finding::Revert => {}
                Finding::StoredForm => left_out.push(path.clone()),
            }
            output.remove(path);
            output.insert(path, Entry { kind: after.kind, digest: edit.before }).map_err(Error::host)?;
        }
    }
    Ok(left_out)
}

fn by_repository<'a>(source: &Path, changes: &'a [Change]) -> BTreeMap<PathBuf, (Repository, Vec<Edit<'a>>)> {
    let mut found = BTreeMap::new();
    for change in changes {
        let (Some(before), Some(after)) = (change.before, change.after) else { continue };
        if before.digest == after.digest || [before.kind, after.kind].contains(&EntryKind::Link) {
            continue;
        }
        let file = source.join(files::path(change.path.as_bytes()));
        let Some(repository) = file.parent().and_then(Repository::around) else { continue };
        let Some(path) = repository.way_to(&file) else { continue };
        let (_, edits) = found.entry(repository.top.clone()).or_insert_with(|| (repository, Vec::new()));
        edits.push(Edit { change, path, before: before.digest, after: after.digest });
    }
    found
}

fn examine(
    repository: &Repository,
    settings: &Settings,
    edit: &Edit<'_>,
    conversion: &Conversion,
    objects: &Objects,
) -> Result<Finding> {
    let filter = conversion.filter.as_deref();
    if filter == Some(lfs::FILTER) {
        return Ok(examine_lfs(edit, objects));
    }
    let is_filtered = filter.is_some_and(|name| settings.has_filter(name));
    if !is_filtered && !conversion.is_rewritten && !differ_only_in_line_ends(edit, objects)? {
        return Ok(Finding::Work);
    }

    let path = files::path(edit.path.as_bytes());
    let open = |digest| File::open(objects.path(digest)).at("open", &objects.path(digest));
    let check_out =
        |id: &str| repository.git(&["cat-file", "--filters", "--path"]).argument(path).argument(id);
    // Each call fails where the repository has no such blob, and then git cannot have written the file from one.
    let clean = repository.git(&["hash-object", "--stdin", "--path"]).argument(path);
    if let Ok(id) = clean.config(&["core.safecrlf=false"]).input(open(edit.before)?).line()
        && let Ok(restored) = check_out(&id).without_filters(settings).output()
        && Digest::of(&restored) == edit.after
    {
        return Ok(Finding::Revert);
    }
    if !is_filtered {
        return Ok(Finding::Work);
    }
    let id = repository.git(&["hash-object", "--stdin", "--no-filters"]).input(open(edit.after)?).line()?;
    let is_a_blob = repository.ask(&["cat-file", "-e", &id]).is_ok();
    // What the filter makes of it is not handed on, or a child could have any version decrypted.
    let needs_the_filter = || !check_out(&id).output().is_ok_and(|content| Digest::of(content) == edit.after);
    let is_empty = edit.after == Digest::of([]);
    Ok(if is_a_blob && !is_empty && needs_the_filter() { Finding::StoredForm } else { Finding::Work })
}

fn examine_lfs(edit: &Edit<'_>, objects: &Objects) -> Finding {
    match (lfs::content_of(edit.before, objects), lfs::content_of(edit.after, objects)) {
        (None, Some(content)) if content == edit.before => Finding::Revert,
        (None, Some(_)) => Finding::StoredForm,
        // The user has only the pointer checked out.
        (Some(content), None) if content == edit.after => Finding::Revert,
        _ => Finding::Work,
    }
}

fn differ_only_in_line_ends(edit: &Edit<'_>, objects: &Objects) -> Result<bool> {
    let without_returns = |digest| -> Result<_> {
        let file = File::open(objects.path(digest)).at("open", &objects.path(digest))?;
        Ok(BufReader::new(file).bytes().map_while(Result::ok).filter(|byte| *byte != b'\r'))
    };
    Ok(without_returns(edit.before)?.eq(without_returns(edit.after)?))
}
