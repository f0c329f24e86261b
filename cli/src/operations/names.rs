//! How a route appears on the command line.

use clap::Command;
use reqwest::Method;

/// The role of `remit dev` for a route that holds these words. The rest go to `admin`.
const ROLES: [(&str, &str); 12] = [
    ("/decide", "reviewer"),
    ("/gate-override", "governance"),
    ("/change-requests", "governance"),
    ("/rollback", "governance"),
    ("/lift", "governance"),
    ("/holds", "operator"),
    ("/status", "operator"),
    ("/mark-due", "operator"),
    ("/attestations", "attester"),
    ("/external-agents", "admin"),
    ("/lifecycle", "governance"),
    ("/applications", "developer"),
];

/// For the lists that the usual columns would misrepresent, by the end of their route.
const COLUMNS: [(&str, &str); 9] = [
    ("/attestations", "kind subject_id attester independent valid_until revoked.at id"),
    ("/audit", "sequence at actor action subject outcome reason"),
    ("/deliveries", "created_at event state attempts status error id"),
    ("/holds", "target environment reason placed_by placed_at lifted.at id"),
    ("/principals", "name kind roles disabled created_at"),
    ("/releases", "version revision created_by created_at withdrawn.at id"),
    ("/revisions", "number author created_at edits_manifest diff.widens"),
    ("/suites", "name kind scored_cases regression every_days"),
    ("/webhooks", "name origin format events id"),
];

/// Plurals that mean little without their parent, so they are its verbs.
const PARTS: [&str; 2] = ["cases", "changes"];

pub fn role(path: &str) -> &'static str {
    ROLES.iter().find(|(words, _)| path.contains(words)).map_or("admin", |(_, role)| role)
}

pub fn columns(path: &str) -> Vec<&'static str> {
    let found = COLUMNS.iter().filter(|(end, _)| path.ends_with(end));
    found.flat_map(|(_, columns)| columns.split(' ')).collect()
}

/// A group, which is the route's last collection, and a verb: its last word, or else its method's.
pub fn of(
    method: &Method,
    path: &str,
    is_paged: bool,
    taken: impl Fn(&str, &str) -> bool,
) -> (String, String) {
    let is_word = |segment: &&str| !segment.starts_with('{');
    let mut words: Vec<_> = path.split('/').skip(2).filter(is_word).collect();
    let last = words.pop().unwrap_or_default();
    let is_item = path.ends_with('}');
    let plain = match *method {
        Method::GET if is_paged || (!is_item && singular(last).is_some()) => "list",
        Method::GET => "get",
        Method::POST => "create",
        Method::PUT => "set",
        Method::PATCH => "update",
        _ => "delete",
    };
    let (group, verb, otherwise) = match words.pop() {
        Some(parent) if !is_item && (singular(last).is_none() || PARTS.contains(&last)) => {
            (parent, last, format!("set-{last}"))
        }
        parent => {
            (last, plain, format!("{plain}-for-{}", parent.and_then(singular).unwrap_or("one")))
        }
    };
    (group.into(), if taken(group, verb) { otherwise } else { verb.into() })
}

fn singular(word: &str) -> Option<&str> {
    word.strip_suffix('s').filter(|_| !word.ends_with("us"))
}

/// Makes sure that `group` names a command with subcommands. It answers to its singular too.
pub fn with_group(root: Command, group: &str) -> Command {
    if root.find_subcommand(group).is_some() {
        return root;
    }
    let one = singular(group);
    match one.and_then(|one| Some((one, root.find_subcommand(one)?))) {
        Some((one, written)) if written.has_subcommands() => {
            root.mut_subcommand(one, |written| written.alias(group.to_owned()))
        }
        written => {
            let short = if group == "applications" { &["app", "apps"][..] } else { &[] };
            let command = Command::new(group.to_owned())
                .aliases(one.filter(|_| written.is_none()).map(String::from))
                .aliases(short)
                .subcommand_required(true)
                .arg_required_else_help(true);
            root.subcommand(command)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_route_reads_as_a_noun_and_a_verb() {
        for (method, path, expected) in [
            (Method::GET, "/v1/applications", "applications list"),
            (Method::PATCH, "/v1/applications/{app}", "applications update"),
            (Method::POST, "/v1/applications/{app}/status", "applications status"),
            (Method::POST, "/v1/applications/{app}/lifecycle", "applications set-lifecycle"),
            (Method::DELETE, "/v1/applications/{app}/keys/{id}", "keys delete"),
            (Method::POST, "/v1/applications/{app}/releases/{v}/rollback", "releases rollback"),
            (Method::PUT, "/v1/tier-policy", "tier-policy set"),
        ] {
            let (group, verb) = of(&method, path, false, |_, verb| verb == "lifecycle");
            assert_eq!(format!("{group} {verb}"), expected);
        }
    }
}
