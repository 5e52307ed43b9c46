//! Far less than Azure's compiler: a query must start like one, close its brackets, and read from inputs that are there.
//! Like Azure's, it is not told of outputs, and lists the names that the query uses.

use std::collections::BTreeSet;

use serde_json::{Value, json};

struct Word {
    text: String,
    line: usize,
    column: usize,
}

fn words(query: &str) -> Vec<Word> {
    let mut words = Vec::new();
    for (line, text) in query.lines().enumerate() {
        let code = text.split("--").next().unwrap_or_default();
        let mut column = 0;
        for word in code.split(|c: char| c.is_whitespace() || "(),;[]".contains(c)) {
            if !word.is_empty() {
                words.push(Word { text: word.into(), line: line + 1, column: column + 1 });
            }
            column += word.len() + 1;
        }
    }
    words
}

pub fn compile(request: &Value) -> Value {
    let query = request["query"].as_str().unwrap_or_default();
    let words = words(query);
    let after = |keywords: &[&str]| {
        let follows = |pair: &&[Word]| keywords.iter().any(|keyword| pair[0].text.eq_ignore_ascii_case(keyword));
        Vec::from_iter(words.windows(2).filter(follows).map(|pair| &pair[1]))
    };
    let names = |words: &[&Word]| BTreeSet::from_iter(words.iter().map(|word| word.text.clone()));
    let mut errors = Vec::new();
    let mut complain = |word: Option<&Word>, message: String| {
        let (line, column) = word.map(|word| (word.line, word.column)).unzip();
        errors
            .push(json!({ "message": message, "startLine": line, "startColumn": column, "isGlobal": word.is_none() }));
    };

    let first = words.first().map(|word| word.text.to_lowercase()).unwrap_or_default();
    if !["select", "with"].contains(&first.as_str()) {
        complain(words.first(), format!("Incorrect syntax near '{first}'."));
    } else if query.matches('(').count() != query.matches(')').count() {
        complain(None, "A bracket is not closed.".into());
    }
    let steps = names(&after(&["with"]));
    let inputs: Vec<_> = after(&["from", "join"]).into_iter().filter(|word| !steps.contains(&word.text)).collect();
    let given = request["inputs"].as_array().cloned().unwrap_or_default();
    for input in &inputs {
        if !given.iter().any(|own| own["name"].as_str().is_some_and(|name| name.eq_ignore_ascii_case(&input.text))) {
            complain(Some(input), format!("Input '{}' does not exist.", input.text));
        }
    }
    let function =
        |word: &Word| ["udf.", "uda."].iter().find_map(|prefix| word.text.strip_prefix(prefix)).map(String::from);
    let unordered = !after(&["group"]).is_empty() && after(&["timestamp"]).is_empty();
    json!({
        "errors": errors,
        "warnings": if unordered { vec!["Without TIMESTAMP BY, events are grouped by their arrival time."] } else { vec![] },
        "inputs": names(&inputs),
        "outputs": names(&after(&["into"])),
        "functions": BTreeSet::from_iter(words.iter().filter_map(function)),
    })
}
