//! Which groups have which roles.

use std::{
    collections::{BTreeMap, BTreeSet},
    str::FromStr,
};

use remit_control::{Role, input};
use serde_json::Value;
use strum::VariantArray;

/// `GROUP=[PROJECT:]ROLE[,ROLE…]`
#[derive(Clone, Debug, PartialEq)]
pub struct Mapping {
    group: String,
    project: String,
    roles: BTreeSet<Role>,
}

impl FromStr for Mapping {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // A directory's name for a group holds `=` and `,` itself.
        let parts = text.rsplit_once('=').filter(|(group, _)| !group.trim().is_empty());
        let (group, granted) = parts.ok_or("write GROUP=ROLE, or GROUP=PROJECT:ROLE")?;
        let (project, roles) = granted.split_once(':').unwrap_or(("default", granted));
        input::name("project", project.trim(), "._-").map_err(|denial| denial.message)?;
        let role = |name: &str| {
            let known = Vec::from_iter(Role::VARIANTS.iter().map(Role::to_string)).join(", ");
            name.trim().parse().map_err(|_| format!("`{name}` is not one of the roles: {known}"))
        };
        let roles = roles.split(',').map(role).collect::<Result<_, _>>()?;
        Ok(Self { group: group.trim().into(), project: project.trim().into(), roles })
    }
}

/// The claim with this name, or else at this dotted path. Names that are URLs hold dots too.
pub fn claim<'a>(claims: &'a Value, name: &str) -> Option<&'a Value> {
    claims.get(name).or_else(|| name.split('.').try_fold(claims, |inside, key| inside.get(key)))
}

/// The roles, by project, of someone whose claim holds one group or a list of them.
pub fn roles(mappings: &[Mapping], claim: &Value) -> BTreeMap<String, BTreeSet<Role>> {
    let groups = claim.as_array().map_or(std::slice::from_ref(claim), Vec::as_slice);
    let mut roles: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    for mapping in mappings.iter().filter(|one| groups.iter().any(|group| *group == one.group)) {
        roles.entry(mapping.project.clone()).or_default().extend(&mapping.roles);
    }
    roles
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn groups_add_up_and_match_whole() {
        let mappings =
            ["CN=Risk,OU=Bank=payments:reviewer", " ops = operator, auditor", "it=admin"]
                .map(|text| text.parse().unwrap());
        let of = |claim| json!(roles(&mappings, &claim));
        assert_eq!(
            of(json!(["CN=Risk,OU=Bank", "ops", "it", 7])),
            json!({"payments": ["reviewer"], "default": ["admin", "operator", "auditor"]})
        );
        assert_eq!(of(json!("it")), json!({"default": ["admin"]}));
        for claim in [json!(["IT", "it ", "ops,it"]), json!({"it": true}), json!(null)] {
            assert_eq!(of(claim), json!({}));
        }
    }

    #[test]
    fn a_bad_mapping_names_its_fault() {
        for (text, fault) in [
            ("admin", "write GROUP=ROLE"),
            ("=admin", "write GROUP=ROLE"),
            ("it=", "not one of the roles"),
            ("it=root", "`root` is not"),
            ("it=Big Bank:admin", "project:"),
        ] {
            assert!(text.parse::<Mapping>().unwrap_err().contains(fault), "{text}");
        }
    }

    #[test]
    fn a_claim_is_found_by_name_or_path() {
        let claims = json!({"https://example.com/groups": 1, "realm_access": {"roles": 2}});
        assert_eq!(claim(&claims, "https://example.com/groups"), Some(&json!(1)));
        assert_eq!(claim(&claims, "realm_access.roles"), Some(&json!(2)));
        assert_eq!(claim(&claims, "groups"), None);
    }
}
