//! A rule's condition: compiled and checked once, then evaluated for each call.

use std::{
    fmt,
    sync::{Arc, OnceLock},
    time::Duration,
};

use cel::{
    Context, Deadline, ExecutionError, IdedExpr, ParseError, Value,
    common::ast::{EntryExpr, Expr, LiteralValue, SourceInfo, operators},
};
use serde::{Deserialize, Serialize};

use super::{
    arguments::{Arguments, Name},
    strict,
};

const MAX_CHARS: usize = 2000;
/// CEL's parser recurses to the bottom, in large frames, before it applies its own limit on depth.
const MAX_BRACKETS: usize = 100;
const PARSER_STACK_BYTES: usize = 64 << 20;
const MAX_DEPTH: u16 = 24;
/// Loops are bounded by count. This also stops few turns over huge values.
const MAX_TIME: Duration = Duration::from_millis(250);
/// Names that CEL itself defines.
const TYPE_NAMES: &[&str] =
    &["bool", "bytes", "double", "int", "list", "map", "null_type", "string", "type", "uint"];

/// It is compiled on first use, so reading a manifest costs nothing and never fails.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct Condition {
    source: String,
    compiled: Arc<OnceLock<Result<Compiled, String>>>,
}

#[derive(Debug)]
pub(super) struct Compiled {
    expression: IdedExpr,
    /// The names of the arguments that it looks at.
    names: Vec<Name<'static>>,
    reads_arguments: bool,
}

impl Condition {
    pub(super) fn compiled(&self) -> Result<&Compiled, String> {
        self.compiled.get_or_init(|| compile(&self.source)).as_ref().map_err(Clone::clone)
    }

    /// Whether it can be evaluated without a call's arguments, as `true` can.
    pub fn is_constant(&self) -> bool {
        self.compiled().is_ok_and(|compiled| !compiled.reads_arguments)
    }

    /// An error never quotes an argument's value, because it goes into the ledger.
    pub(super) fn holds(&self, arguments: &Result<Arguments, String>) -> Result<bool, String> {
        let compiled = self.compiled()?;
        let deadline = Deadline::after(MAX_TIME);
        let mut context = Context::with_env(strict::ENV.clone());
        context.set_interrupt(&deadline);
        if compiled.reads_arguments {
            let arguments = arguments.as_ref()?;
            let alike = |name: &Name| {
                arguments
                    .look_alike(name)
                    .map(|key| format!("`{key}` could be read as `{}`", name.text))
            };
            compiled.names.iter().find_map(alike).map_or(Ok(()), Err)?;
            context.set_variable_resolver(arguments);
        }
        match context.resolve(&compiled.expression) {
            Ok(Value::Bool(holds)) => Ok(holds),
            Ok(other) => Err(format!("it gives a {}, not true or false", other.type_of())),
            Err(ExecutionError::NoSuchKey(key)) if compiled.names.iter().any(|name| name.text == *key) => {
                Err(format!("`{key}` is missing"))
            }
            Err(ExecutionError::FunctionError { function, message })
                if function.starts_with('@') =>
            {
                Err(message)
            }
            Err(ExecutionError::Interrupted | ExecutionError::IterationBudgetExceeded { .. }) => {
                Err("the arguments are too large for it".into())
            }
            Err(_) => Err("an argument has the wrong type or is out of range; a number that comes as text, as in a query, needs `int(…)`".into()),
        }
    }
}

fn compile(source: &str) -> Result<Compiled, String> {
    if source.chars().count() > MAX_CHARS {
        return Err(format!("at most {MAX_CHARS} characters"));
    }
    if source.matches(['(', '[', '{', '?']).count() > MAX_BRACKETS {
        return Err(format!(
            "at most {MAX_BRACKETS} brackets and `?`; split it into several rules"
        ));
    }
    std::thread::scope(|scope| {
        let roomy = std::thread::Builder::new().stack_size(PARSER_STACK_BYTES);
        let parsing =
            roomy.spawn_scoped(scope, || parse(source)).map_err(|error| error.to_string())?;
        parsing.join().unwrap_or_else(|_| Err("it cannot be parsed".into()))
    })
}

fn parse(source: &str) -> Result<Compiled, String> {
    let parser = strict::ENV.parser().max_recursion_depth(MAX_DEPTH);
    let (mut expression, places) = parser.parse_with_source_info(source).map_err(|errors| {
        let at = |error: &ParseError| point(source, error.pos, &error.msg);
        errors.errors.first().map(at).unwrap_or_default()
    })?;
    let mut checker =
        Checker { source, places, bound: Vec::new(), names: Vec::new(), reads_arguments: false };
    checker.check(&mut expression)?;
    let arithmetic =
        [operators::ADD, operators::SUBSTRACT, operators::MULTIPLY, operators::DIVIDE, "size"];
    let gives_truth = match &expression.expr {
        Expr::Literal(value) => matches!(value, LiteralValue::Boolean(_)),
        Expr::Call(call) => !arithmetic.contains(&call.func_name.as_str()),
        Expr::Comprehension(_) | Expr::Select(_) => true,
        _ => false,
    };
    if !gives_truth {
        return Err(checker.error(&expression, "a condition must be true or false"));
    }
    Ok(Compiled { expression, names: checker.names, reads_arguments: checker.reads_arguments })
}

/// A message with its place, the line, and a caret under the column.
fn point(source: &str, (line, column): (isize, isize), message: &str) -> String {
    let (line, column) = (line.max(1).unsigned_abs(), column.max(1).unsigned_abs());
    let text = source.lines().nth(line - 1).unwrap_or_default();
    format!("line {line}, column {column}: {message}\n  {text}\n  {:>column$}", "^")
}

/// Refuses names that could never resolve, and swaps in the strict operators.
struct Checker<'s> {
    source: &'s str,
    places: SourceInfo,
    /// The variables of the loops around the current node.
    bound: Vec<String>,
    names: Vec<Name<'static>>,
    reads_arguments: bool,
}

impl Checker<'_> {
    fn error(&self, node: &IdedExpr, message: &str) -> String {
        let offset = self.places.offset_for(node.id).map_or(0, |(start, _)| start as usize);
        let before = &self.source[..self.source.floor_char_boundary(offset)];
        let column = before.rsplit('\n').next().unwrap_or_default().chars().count() + 1;
        point(self.source, (before.matches('\n').count() as isize + 1, column as isize), message)
    }

    fn look_for(&mut self, key: Option<String>, within: Option<&IdedExpr>) {
        let nested =
            !matches!(within, Some(IdedExpr { expr: Expr::Ident(name), .. }) if name == "args");
        self.names.extend(key.map(|key| Name { text: key.into(), nested }));
    }

    fn check(&mut self, node: &mut IdedExpr) -> Result<(), String> {
        let fault = match &mut node.expr {
            Expr::Ident(name)
                if self.bound.contains(name) || TYPE_NAMES.contains(&name.as_str()) =>
            {
                None
            }
            Expr::Ident(name) if name == "args" => {
                self.reads_arguments = true;
                None
            }
            Expr::Ident(name) => {
                Some(format!("`{name}` is unknown; an argument is written `args.{name}`"))
            }
            Expr::Select(select) => {
                self.look_for(Some(select.field.clone()), Some(&select.operand));
                return self.check(&mut select.operand);
            }
            Expr::List(list) => {
                return list.elements.iter_mut().try_for_each(|item| self.check(item));
            }
            Expr::Map(map) => {
                for entry in &mut map.entries {
                    if let EntryExpr::MapEntry(entry) = &mut entry.expr {
                        self.check(&mut entry.key).and_then(|()| self.check(&mut entry.value))?;
                    }
                }
                None
            }
            Expr::Comprehension(each) => {
                self.check(&mut each.iter_range)?;
                let outer = self.bound.len();
                self.bound.extend(
                    [&each.iter_var, &each.accu_var].into_iter().chain(&each.iter_var2).cloned(),
                );
                self.check(&mut each.loop_step)?;
                self.bound.truncate(outer);
                None
            }
            Expr::Call(call) => {
                let operands = call.target.as_deref_mut().into_iter().chain(&mut call.args);
                operands.into_iter().try_for_each(|operand| self.check(operand))?;
                self.make_strict(call).err()
            }
            Expr::Literal(_) => None,
            _ => Some("this cannot be used in a rule".into()),
        };
        fault.map_or(Ok(()), |fault| Err(self.error(node, &fault)))
    }

    fn make_strict(&mut self, call: &mut cel::common::ast::CallExpr) -> Result<(), String> {
        let text = |operand: Option<&IdedExpr>| match &operand?.expr {
            Expr::Literal(LiteralValue::String(text)) => Some(text.inner().to_owned()),
            _ => None,
        };
        let strict = match call.func_name.as_str() {
            operators::EQUALS => strict::EQUALS,
            operators::NOT_EQUALS => strict::NOT_EQUALS,
            operators::IN => {
                self.look_for(text(call.args.first()), call.args.last());
                strict::IN
            }
            operators::INDEX => {
                self.look_for(text(call.args.last()), call.args.first());
                return Ok(());
            }
            "matches" => {
                call.args.splice(..0, call.target.take().map(|target| *target));
                let pattern = text(call.args.last()).filter(|_| call.args.len() == 2);
                strict::regex(&pattern.ok_or("`matches` takes one pattern, in quotes")?)?;
                strict::MATCHES
            }
            name if name.starts_with(char::is_alphabetic)
                && strict::ENV.function(name).is_none() =>
            {
                return Err(format!("there is no function `{name}`"));
            }
            _ => return Ok(()),
        };
        call.func_name = strict.into();
        Ok(())
    }
}

impl PartialEq for Condition {
    fn eq(&self, other: &Self) -> bool {
        self.source == other.source
    }
}

impl From<String> for Condition {
    fn from(source: String) -> Self {
        Self { source, compiled: Arc::default() }
    }
}

impl From<Condition> for String {
    fn from(condition: Condition) -> Self {
        condition.source
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.source)
    }
}
