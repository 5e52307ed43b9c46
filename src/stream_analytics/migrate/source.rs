//! Loads a configuration as it is written: its local modules, their files and their blocks.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Component, Path, PathBuf};

use hcl_edit::Span;
use hcl_edit::expr::Expression;
use hcl_edit::structure::{Block, Body};

use super::edit::Edit;
use super::names::TYPE_PREFIX;
use crate::hcl::module_files::{is_json, line_at, module_files};

const BYTE_ORDER_MARK: &str = "\u{feff}";

/// A module's position in the list that [`load`] returns.
pub type ModuleIndex = usize;
pub const ROOT_MODULE: ModuleIndex = 0;

/// Returns the bytes of its file that `node` covers. Everything that was parsed has a span.
pub fn span(node: &impl Span) -> Range<usize> {
    node.span().unwrap_or_default()
}

/// How a file was saved, so that its new text can be saved in the same way.
#[derive(Clone, Copy)]
pub struct FileFormat {
    has_byte_order_mark: bool,
    has_crlf: bool,
}

impl FileFormat {
    fn detect(bytes: &[u8]) -> Self {
        Self { has_byte_order_mark: bytes.starts_with(BYTE_ORDER_MARK.as_bytes()), has_crlf: bytes.contains(&b'\r') }
    }

    /// Converts `text`, whose lines end in `\n`, to this format.
    pub fn encode(self, text: &str) -> String {
        let mark = if self.has_byte_order_mark { BYTE_ORDER_MARK } else { "" };
        let line_end = if self.has_crlf { "\r\n" } else { "\n" };
        format!("{mark}{}", text.replace('\n', line_end))
    }
}

pub struct File {
    pub path: PathBuf,
    /// Every line ends in `\n`, including the last.
    pub text: String,
    pub body: Body,
    pub format: FileFormat,
    /// The offset of each `\n` in `text`.
    line_ends: Vec<usize>,
}

impl File {
    /// Returns `FILE:LINE` for the start of `node`.
    pub fn location_of(&self, node: &impl Span) -> String {
        let start = span(node).start;
        let lines_before = self.line_ends.partition_point(|end| *end < start);
        format!("{}:{}", self.path.display(), lines_before + 1)
    }

    pub fn text_of(&self, node: &impl Span) -> &str {
        &self.text[span(node)]
    }

    /// Returns the offset of the start of the line that `offset` is in.
    pub fn line_start(&self, offset: usize) -> usize {
        self.text[..offset].rfind('\n').map_or(0, |previous_end| previous_end + 1)
    }

    /// Returns the edit that makes `item` the first in `block`. A block on one line is spread over several for that.
    pub fn prepend_to_block(&self, block: &Block, item: &str) -> Edit {
        let range = span(block);
        let block_text = self.text_of(block);
        let indent = " ".repeat(range.start - self.line_start(range.start));
        let line_break = format!("\n{indent}  ");
        let mut new_text = format!("{line_break}{}", item.replace('\n', &line_break));
        if let Some(first_line_end) = block_text.find('\n') {
            return Edit::insert(range.start + first_line_end, new_text);
        }

        let body_start = block_text.find('{').map_or(0, |brace| brace + 1);
        let old_body = block_text[body_start..block_text.len() - "}".len()].trim();
        if !old_body.is_empty() {
            new_text += &format!("{line_break}{old_body}");
        }
        new_text += &format!("\n{indent}}}");
        Edit::replace(range.start + body_start..range.end, new_text)
    }
}

/// An expression, and the file that it is in.
#[derive(Clone, Copy)]
pub struct SourceExpression<'a> {
    pub file: &'a File,
    pub expression: &'a Expression,
}

impl<'a> SourceExpression<'a> {
    /// `expression` must lie within this one.
    pub fn part(self, expression: &'a Expression) -> Self {
        Self { file: self.file, expression }
    }

    pub fn text(&self) -> &'a str {
        self.file.text_of(self.expression)
    }
}

/// A block, and the file that it is in.
#[derive(Clone, Copy)]
pub struct SourceBlock<'a> {
    pub file: &'a File,
    pub block: &'a Block,
}

impl<'a> SourceBlock<'a> {
    /// Returns an empty string if the block has no such label.
    pub fn label(&self, index: usize) -> &'a str {
        self.block.labels.get(index).map_or("", |label| label.as_str())
    }

    pub fn resource_type(&self) -> &'a str {
        self.label(0)
    }

    pub fn resource_name(&self) -> &'a str {
        self.label(1)
    }

    /// Returns a resource's `TYPE.NAME`.
    pub fn address(&self) -> String {
        format!("{}.{}", self.resource_type(), self.resource_name())
    }

    pub fn attribute(&self, name: &str) -> Option<&'a Expression> {
        self.block.body.get_attribute(name).map(|attribute| &attribute.value)
    }

    /// Returns an attribute's value as it is written.
    pub fn attribute_text(&self, name: &str) -> Option<&'a str> {
        self.attribute(name).map(|value| self.file.text_of(value))
    }

    pub fn is_repeated(&self) -> bool {
        self.attribute("count").is_some() || self.attribute("for_each").is_some()
    }

    pub fn location(&self) -> String {
        self.file.location_of(self.block)
    }
}

/// A block's type, followed by its labels. A `locals` block has a key for each local: `locals`, and the local's name.
type BlockKey = Vec<String>;

struct BlockPosition {
    file_index: usize,
    index_in_file: usize,
}

pub struct Module {
    pub files: Vec<File>,
    /// The local modules that this one calls, by the name of the `module` block.
    pub called_modules: BTreeMap<String, ModuleIndex>,
    block_positions: BTreeMap<BlockKey, BlockPosition>,
}

impl Module {
    pub fn blocks<'a>(&'a self, block_type: &'a str) -> impl Iterator<Item = SourceBlock<'a>> {
        let blocks_in = move |file: &'a File| {
            let blocks = file.body.get_blocks(block_type);
            blocks.map(move |block| SourceBlock { file, block })
        };
        self.files.iter().flat_map(blocks_in)
    }

    pub fn block(&self, block_type: &str, labels: &[&str]) -> Option<SourceBlock<'_>> {
        let position = self.block_positions.get(&block_key(block_type, labels.iter().copied()))?;
        let file = &self.files[position.file_index];
        let block = file.body.get(position.index_in_file)?.as_block()?;
        Some(SourceBlock { file, block })
    }

    /// Returns the value of `local.NAME`.
    pub fn local(&self, name: &str) -> Option<SourceExpression<'_>> {
        let locals = self.block("locals", &[name])?;
        Some(SourceExpression { file: locals.file, expression: locals.attribute(name)? })
    }
}

fn block_key<'a>(block_type: &'a str, labels: impl IntoIterator<Item = &'a str>) -> BlockKey {
    std::iter::once(block_type).chain(labels).map(String::from).collect()
}

fn index_blocks(files: &[File]) -> BTreeMap<BlockKey, BlockPosition> {
    let mut positions = BTreeMap::new();
    for (file_index, file) in files.iter().enumerate() {
        for (index_in_file, item) in file.body.iter().enumerate() {
            let Some(block) = item.as_block() else { continue };
            let keys = match block.ident.as_str() {
                "locals" => block.body.attributes().map(|local| block_key("locals", [local.key.as_str()])).collect(),
                block_type => vec![block_key(block_type, block.labels.iter().map(|label| label.as_str()))],
            };
            for key in keys {
                positions.insert(key, BlockPosition { file_index, index_in_file });
            }
        }
    }
    positions
}

/// Loads the module in `root_folder`, and then each local module that it calls, directly or not. A file that cannot be
/// read is left out, and its error is added to `problems`.
pub fn load(root_folder: &Path, problems: &mut Vec<String>) -> Vec<Module> {
    // A module has the same index in both lists. The folders beyond the end of `modules` are still to be loaded.
    let mut folders = vec![root_folder.to_owned()];
    let mut modules = Vec::new();
    while let Some(folder) = folders.get(modules.len()).cloned() {
        let files = read_files(&folder, problems);
        let mut module = Module { block_positions: index_blocks(&files), files, called_modules: BTreeMap::new() };

        let mut called_modules = BTreeMap::new();
        for call in module.blocks("module") {
            if let Some(source) = call.attribute("source").and_then(Expression::as_str)
                && source.starts_with('.')
            {
                let called_folder = without_detours(folder.join(source.trim_start_matches("./")));
                called_modules.insert(call.label(0).to_string(), find_or_add_folder(&mut folders, called_folder));
            }
        }
        module.called_modules = called_modules;
        modules.push(module);
    }
    modules
}

/// Shortens `a/../b` to `b` for messages, unless a link makes those two different folders.
fn without_detours(folder: PathBuf) -> PathBuf {
    let mut short = PathBuf::new();
    for component in folder.components() {
        if component == Component::ParentDir && short.file_name().is_some() {
            short.pop();
        } else {
            short.push(component);
        }
    }
    let is_same =
        short.canonicalize().is_ok_and(|canonical| folder.canonicalize().is_ok_and(|original| original == canonical));
    if is_same { short } else { folder }
}

fn find_or_add_folder(folders: &mut Vec<PathBuf>, folder: PathBuf) -> ModuleIndex {
    let canonical = folder.canonicalize().ok();
    if let Some(index) = folders.iter().position(|known| known.canonicalize().ok() == canonical) {
        return index;
    }
    folders.push(folder);
    folders.len() - 1
}

fn read_files(folder: &Path, problems: &mut Vec<String>) -> Vec<File> {
    let mut files = Vec::new();
    for path in module_files(folder) {
        match read_file(&path) {
            Ok(Some(file)) => files.push(file),
            Ok(None) => {}
            Err(problem) => problems.push(problem),
        }
    }
    files
}

/// Returns `None` for a JSON file or an override file that has nothing to migrate.
fn read_file(path: &Path) -> Result<Option<File>, String> {
    let path = path.strip_prefix(".").unwrap_or(path);
    let name = path.display();
    let bytes = std::fs::read(path).map_err(|error| format!("{name}: {error}"))?;
    let mut text = crate::text::decode_text_file(&bytes).map_err(|problem| format!("{name}: {problem}"))?;

    let is_override = path.file_stem().is_some_and(|stem| stem.to_string_lossy().ends_with("override"));
    if is_json(path) || is_override {
        let Some(offset) = text.find(TYPE_PREFIX) else { return Ok(None) };
        let line = line_at(&text, offset);
        return Err(format!(
            "{name}:{line}: JSON and override files are not rewritten; move this into a plain .tf file"
        ));
    }

    if !text.is_empty() && !text.ends_with('\n') {
        text.push('\n');
    }
    // The parser's full message quotes the line, which may hold a secret.
    let body = hcl_edit::parser::parse_body(&text)
        .map_err(|error| format!("{name}:{}: {}", error.location().line(), error.message()))?;
    let line_ends = text.match_indices('\n').map(|(offset, _)| offset).collect();
    Ok(Some(File { path: path.to_owned(), text, body, line_ends, format: FileFormat::detect(&bytes) }))
}
