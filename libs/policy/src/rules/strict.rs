//! The CEL environment, and the operators that rules use in place of CEL's own.
//!
//! In CEL, `"true" == true` is false. Many servers read one as the other, so a rule that denies
//! `args.force == true` would let `"true"` through. Here, comparing unlike types is an error.

use std::sync::{Arc, LazyLock};

use cel::{
    Env, ExecutionError, RuntimeOptions,
    common::{
        types::{CelBool, CelList, CelMap, CelMapKey, CelString, DYN_TYPE},
        value::{CowVal, Val},
    },
};
use foldhash::HashMap;
use parking_lot::RwLock;
use regex::{Regex, RegexBuilder};

pub const EQUALS: &str = "@equals";
pub const NOT_EQUALS: &str = "@not_equals";
pub const IN: &str = "@is_in";
pub const MATCHES: &str = "@matches";

const MAX_ITERATIONS: u64 = 100_000;
const MAX_REGEX_BYTES: usize = 1 << 20;
const MAX_CACHED_REGEXES: usize = 1000;

type Test = fn(&dyn Val, &dyn Val) -> Result<bool, String>;

pub static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib();
    env.add_extension(cel::extensions::strings).expect("the extension is added once");
    env.set_options(RuntimeOptions::default().with_max_iterations(MAX_ITERATIONS));
    let tests: [(&str, Test); 4] = [
        (EQUALS, equals),
        (NOT_EQUALS, |a, b| equals(a, b).map(|same| !same)),
        (IN, is_in),
        (MATCHES, matches),
    ];
    for (name, test) in tests {
        env.add_overload_with(name, name, vec![DYN_TYPE, DYN_TYPE], move |args| {
            match test(args[0].as_ref(), args[1].as_ref()) {
                Ok(holds) => Ok(CowVal::owned(CelBool::from(holds))),
                Err(cause) => Err(ExecutionError::function_error(name, cause)),
            }
        })
        .expect("each name is declared once");
    }
    Arc::new(env)
});

fn kind(value: &dyn Val) -> &str {
    match value.get_type().name() {
        "int" | "uint" | "double" => "number",
        other => other,
    }
}

/// Anything may be compared with null.
fn comparable(a: &dyn Val, b: &dyn Val) -> bool {
    kind(a) == kind(b) || [kind(a), kind(b)].contains(&"null_type")
}

fn unlike(a: &dyn Val, b: &dyn Val) -> String {
    format!("a {} is compared with a {}", kind(a), kind(b))
}

fn equals(a: &dyn Val, b: &dyn Val) -> Result<bool, String> {
    if comparable(a, b) { Ok(a.equals(b)) } else { Err(unlike(a, b)) }
}

fn is_in(item: &dyn Val, container: &dyn Val) -> Result<bool, String> {
    if let Some((map, key)) =
        container.downcast_ref::<CelMap>().zip(item.downcast_ref::<CelString>())
    {
        return Ok(map.contains_key(&CelMapKey::from(key.inner().to_owned())));
    }
    let list = container.downcast_ref::<CelList>();
    let list =
        list.ok_or_else(|| format!("a {} is looked for in a {}", kind(item), kind(container)))?;
    if list.iter().any(|other| item.equals(other.as_ref())) {
        return Ok(true);
    }
    let other = list.iter().find(|other| !comparable(item, other.as_ref()));
    other.map_or(Ok(false), |other| Err(unlike(item, other.as_ref())))
}

fn matches(text: &dyn Val, pattern: &dyn Val) -> Result<bool, String> {
    match text.downcast_ref::<CelString>().zip(pattern.downcast_ref::<CelString>()) {
        Some((text, pattern)) => Ok(regex(pattern.inner())?.is_match(text.inner())),
        None => Err(format!("`matches` is given a {}", kind(text))),
    }
}

/// CEL's own `matches` compiles its pattern on every call.
pub fn regex(pattern: &str) -> Result<Arc<Regex>, String> {
    static COMPILED: LazyLock<RwLock<HashMap<String, Arc<Regex>>>> = LazyLock::new(RwLock::default);
    if let Some(regex) = COMPILED.read().get(pattern) {
        return Ok(regex.clone());
    }
    let regex = RegexBuilder::new(pattern).size_limit(MAX_REGEX_BYTES).build();
    let regex = Arc::new(regex.map_err(|error| error.to_string())?);
    let mut compiled = COMPILED.write();
    if compiled.len() >= MAX_CACHED_REGEXES {
        compiled.clear();
    }
    compiled.insert(pattern.into(), regex.clone());
    Ok(regex)
}
