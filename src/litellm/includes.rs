//! Reading a file and those that it includes into one tree.

use std::collections::{BTreeSet, VecDeque};
use std::path::{Component, Path, PathBuf};

use super::node::{Node, State, Value};
use crate::config::LoadError;

const MAX_FILES: usize = 100;

/// Gives the text of a file.
pub type ReadFile<'a> = &'a dyn Fn(&Path) -> Result<String, LoadError>;

/// Merges the files as LiteLLM does: a later list adds to an earlier one, and any other value replaces it.
pub(super) fn read_tree(file: &Path, read: ReadFile) -> Result<Node, LoadError> {
    let mut root = parse(file, &read(file)?)?;
    let (mut waiting, mut seen) = (included_by(&root, file)?, BTreeSet::from([without_dots(file)]));
    while let Some(Include { name, beside, missing }) = waiting.pop_front() {
        // Older configs name a nested file from the first one's folder.
        let paths = [beside.as_path(), file].map(|it| it.parent().unwrap_or(it).join(&name));
        let [near, far] = paths.map(|path| read(&path).map(|text| (path, text)));
        let (path, text) = near.or_else(|error| far.map_err(|_| with_cause(missing, &error)))?;
        if !seen.insert(without_dots(&path)) {
            continue;
        }
        if seen.len() > MAX_FILES {
            return Err(LoadError::of_file(file, format!("it includes more than {MAX_FILES} files")));
        }
        let included = parse(&path, &text)?;
        waiting.extend(included_by(&included, &path)?);
        if let (Value::Map(sections), Value::Map(more)) = (&mut root.value, included.value) {
            more.into_iter().for_each(|section| merge(sections, section));
        }
    }
    Ok(root)
}

struct Include {
    name: PathBuf,
    /// The file that names it.
    beside: PathBuf,
    /// The error if it can't be read.
    missing: LoadError,
}

fn with_cause(mut error: LoadError, cause: &LoadError) -> LoadError {
    error.fault.message += &format!(": {cause}");
    error
}

fn parse(file: &Path, text: &str) -> Result<Node, LoadError> {
    let root = Node::parse(text, &file.display().to_string())?;
    if !matches!(root.value, Value::Map(_)) {
        return Err(root.error("this is not a LiteLLM config: expected sections such as `model_list:`"));
    }
    Ok(root)
}

fn included_by(root: &Node, file: &Path) -> Result<VecDeque<Include>, LoadError> {
    let Some(list) = root.get("include") else { return Ok(VecDeque::new()) };
    let expected = "`include` must be a list of files";
    if !matches!(list.value, Value::List(_)) {
        return Err(list.error(expected));
    }
    let include = |item: &Node| {
        let name = item.text().ok_or_else(|| item.error(expected))?.into();
        Ok(Include { name, beside: file.to_owned(), missing: item.error("`include` failed") })
    };
    list.items().map(include).collect()
}

fn merge(sections: &mut Vec<Node>, section: Node) {
    let is_in_force = |node: &Node| node.state.get() != State::Replaced;
    let earlier = sections.iter_mut().find(|it| it.key == section.key && is_in_force(it) && is_in_force(&section));
    match (earlier, section) {
        (Some(Node { value: Value::List(items), .. }), Node { value: Value::List(more), .. }) => items.extend(more),
        (earlier, section) => {
            earlier.inspect(|earlier| earlier.state.set(State::Replaced));
            sections.push(section);
        }
    }
}

/// The path with `.` and `..` worked out, so that a file which is named twice is read once.
fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir if plain.file_name().is_some() => _ = plain.pop(),
            _ => plain.push(part),
        }
    }
    plain
}
