//! Turns the items of an azurerm block into the values of Sluice's attributes. Nested blocks become objects.

use hcl_edit::expr::Expression;
use hcl_edit::structure::{Block, Body, Structure};

use super::comments::{Attributes, CommentedBody, comment_lines, has_attribute, push_attribute};
use super::references::Scope;
use crate::hcl::writer::Hcl;
use crate::stream_analytics::schema::field::{Field, Form};

/// Returns the name of an attribute or a block. For a `dynamic` block, that is the name of the blocks that it
/// generates.
pub fn item_name(item: &Structure) -> &str {
    match item {
        Structure::Attribute(attribute) => attribute.key.as_str(),
        Structure::Block(block) if block.has_ident("dynamic") => {
            block.labels.first().map_or("", |label| label.as_str())
        }
        Structure::Block(block) => block.ident.as_str(),
    }
}

impl Scope<'_> {
    /// Translates the attribute called `name`, or else all blocks of that name. `form` is the attribute's form in
    /// Sluice's schema, if it has one there.
    pub fn translate_item(&self, body: &Body, name: &str, form: Option<Form>) -> Hcl {
        if let Some(attribute) = body.get_attribute(name) {
            return Hcl::Code(self.rewrite(&attribute.value));
        }
        let fields = match form {
            Some(Form::Object(fields) | Form::Objects(fields)) => Some(fields),
            _ => None,
        };
        let mut lists = Vec::new();
        for block in body.iter().filter(|item| item_name(item) == name).filter_map(Structure::as_block) {
            if block.has_ident("dynamic") {
                lists.push(self.translate_dynamic_block(block, name, fields));
            } else {
                lists.push(Hcl::List(vec![self.translate_block(block, fields)]));
            }
        }

        let list = concatenate(lists);
        if matches!(form, Some(Form::Objects(_))) { list } else { single_element(list) }
    }

    /// Translates a block into an object. It may hold only `fields`, or anything if that is `None`.
    fn translate_block(&self, block: &Block, fields: Option<&[Field]>) -> Hcl {
        let CommentedBody { items, trailing_lines } = CommentedBody::of(&self.file.text, block);
        // An object has no place for comments after its last attribute, so they go above its first.
        let mut pending_comments = trailing_lines;
        let mut attributes = Attributes::new();
        for (item, annotations) in items {
            let name = item_name(item);
            // All blocks of one name are translated together with the first.
            if has_attribute(&attributes, name) {
                pending_comments.extend(comment_lines(annotations));
                continue;
            }
            let field = fields.and_then(|fields| fields.iter().find(|field| field.name == name));
            if fields.is_some() && field.is_none() {
                self.findings.problem(self.file.location_of(item), format!("Sluice has no {name} here; remove it"));
            }
            let value = self.translate_item(&block.body, name, field.map(|field| field.form));
            push_attribute(&mut attributes, name, value, annotations, &mut pending_comments);
        }
        Hcl::Object(attributes)
    }

    /// Translates a `dynamic` block into a `for` expression that gives a list.
    fn translate_dynamic_block(&self, block: &Block, name: &str, fields: Option<&[Field]>) -> Hcl {
        let attribute = |name| block.body.get_attribute(name).map(|attribute| &attribute.value);
        let content = block.body.get_blocks("content").next();
        let (Some(collection), Some(content)) = (attribute("for_each"), content) else {
            self.findings.problem(self.file.location_of(block), "a dynamic block needs for_each and content");
            return Hcl::List(Vec::new());
        };
        let iterator = attribute("iterator").and_then(Expression::as_variable);
        let variable = iterator.map_or(name, |iterator| iterator.as_str());

        let mut content_scope = self.clone();
        content_scope.substitute(&format!("{variable}.key"), &format!("{variable}_key"));
        content_scope.substitute(&format!("{variable}.value"), variable);
        let header = format!("[for {variable}_key, {variable} in {} : ", self.rewrite_as_operand(collection));
        Hcl::wrapped(header, content_scope.translate_block(content, fields), "]")
    }
}

/// Joins lists into one: directly if all are written out, and otherwise with a call of `concat`.
fn concatenate(mut lists: Vec<Hcl>) -> Hcl {
    if lists.iter().all(|list| matches!(list, Hcl::List(_))) {
        let mut all_elements = Vec::new();
        for list in lists {
            if let Hcl::List(elements) = list {
                all_elements.extend(elements);
            }
        }
        return Hcl::List(all_elements);
    }
    if lists.len() == 1 { lists.remove(0) } else { function_call("concat", lists) }
}

/// Takes the element out of a list of one: directly if the list is written out, and otherwise with a call of `one`.
fn single_element(list: Hcl) -> Hcl {
    match list {
        Hcl::List(elements) => elements.into_iter().next().unwrap_or(Hcl::List(Vec::new())),
        expression => function_call("one", vec![expression]),
    }
}

/// Writes a call of `function`. There must be at least one argument.
pub fn function_call(function: &str, arguments: Vec<Hcl>) -> Hcl {
    let has_several = arguments.len() > 1;
    let joined = arguments.into_iter().reduce(|earlier, next| Hcl::Pair(earlier.into(), next.into()));
    let joined = joined.unwrap_or(Hcl::List(Vec::new()));
    if has_several {
        Hcl::wrapped(format!("{function}(\n  "), Hcl::Indented(joined.into()), ",\n)")
    } else {
        Hcl::wrapped(format!("{function}("), joined, ")")
    }
}
