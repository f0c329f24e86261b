//! The patterns that grants are written in.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use wildmatch::WildMatch;

/// Anchored and case-sensitive. `*` is any text, `?` is any one character, and nothing else is special.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(from = "String", into = "String")]
#[schema(value_type = String)]
pub struct Glob(WildMatch);

impl Glob {
    pub fn new(pattern: &str) -> Self {
        Self(WildMatch::new(pattern))
    }

    pub fn matches(&self, name: &str) -> bool {
        self.0.matches(name)
    }

    /// For rules and holds, which must not be slipped past. Many servers route `/PAY` and `/pay/`
    /// as `/pay`, so a route matches in any letter case, with or without a last slash.
    pub fn catches(&self, tool: &str) -> bool {
        let loosely = || {
            let pattern = WildMatch::new_case_insensitive(self.0.pattern().trim_end_matches('/'));
            let tool = tool.trim_end_matches('/');
            pattern.matches(tool) || pattern.matches(&format!("{tool}/"))
        };
        self.matches(tool) || (tool.contains(" /") && loosely())
    }

    pub fn chars(&self) -> &[char] {
        self.0.pattern_chars()
    }

    /// Whether some name that starts with `prefix` matches.
    pub fn may_start_with(&self, prefix: &str) -> bool {
        let mut pattern = self.chars().iter();
        for wanted in prefix.chars() {
            match pattern.next() {
                Some('*') => return true,
                Some(&next) if next == '?' || next == wanted => {}
                _ => return false,
            }
        }
        true
    }
}

pub fn any_matches(globs: &[Glob], name: &str) -> bool {
    globs.iter().any(|glob| glob.matches(name))
}

impl From<String> for Glob {
    fn from(pattern: String) -> Self {
        Self::new(&pattern)
    }
}

impl From<Glob> for String {
    fn from(glob: Glob) -> Self {
        glob.0.pattern()
    }
}

impl fmt::Display for Glob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
