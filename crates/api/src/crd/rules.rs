//! Schemas and CEL rules that several fields share. They hold while the webhook is down.

use cadastre_core::Family;
use schemars::{Schema, SchemaGenerator, json_schema};
use serde_json::{Value, json};

/// The most entries in one list of ranges. It bounds the cost of the rules.
const MOST_RANGES: u32 = 2048;

const FIRST: &str = "self.substring(0, self.indexOf('-'))";
const LAST: &str = "self.substring(self.indexOf('-') + 1)";

const HAS_HOST_BITS: &str = "has host bits set; write the first address of the network, such as 10.0.0.0/24";

fn rule(rule: &str, message: &str) -> Value {
    json!({"rule": rule, "messageExpression": format!("self + ' {message}'")})
}

fn no_host_bits() -> Value {
    rule("!isCIDR(self) || cidr(self) == cidr(self).masked()", HAS_HOST_BITS)
}

fn list_of_ranges(family_rule: Option<Value>) -> Schema {
    let pair =
        format!("self.contains('-') && isIP({FIRST}) && isIP({LAST}) && ip({FIRST}).family() == ip({LAST}).family()");
    let readable = rule(
        &format!("isCIDR(self) || isIP(self) || ({pair})"),
        "is not a range; write 10.0.0.0/24, 10.0.0.5-10.0.0.9 or 10.0.0.7, in one family and without leading zeros",
    );
    let rules: Vec<Value> = [readable, no_host_bits()].into_iter().chain(family_rule).collect();
    json_schema!({
        "type": "array",
        "maxItems": MOST_RANGES,
        "x-kubernetes-list-type": "set",
        "items": {"type": "string", "maxLength": 80, "x-kubernetes-validations": rules},
    })
}

pub fn ranges(_: &mut SchemaGenerator) -> Schema {
    list_of_ranges(None)
}

fn blocks(family_rule: Value, bits: u8) -> Schema {
    let mut cidrs = list_of_ranges(Some(family_rule));
    cidrs.insert("description".into(), "The ranges that blocks are cut from.".into());
    json_schema!({
        "type": "object",
        "required": ["blockSize"],
        "properties": {
            "cidrs": cidrs,
            "blockSize": {"description": "The prefix length of each node's block.", "type": "integer", "minimum": 1, "maximum": bits},
        },
        "x-kubernetes-validations": [
            {
                "rule": "!has(self.cidrs) || self.cidrs.all(c, !isCIDR(c) || cidr(c).prefixLength() <= self.blockSize)",
                "message": "a CIDR is smaller than one block; blockSize is a prefix length, so raise it or widen the CIDR",
            },
        ],
    })
}

pub fn has_ranges() -> Value {
    json!({
        "rule": "has(self.ranges) && size(self.ranges) > 0 || has(self.growFrom) && size(self.growFrom) > 0",
        "message": "ranges is empty; list a range, or delete the pool",
    })
}

/// A family of a node pool needs ranges of its own, unless it draws them.
pub fn has_cidrs(family: Family) -> Value {
    let (field, is_ipv6) = (family.to_string().to_lowercase(), family == Family::V6);
    json!({
        "rule": format!("!has(self.{field}) || has(self.{field}.cidrs) && size(self.{field}.cidrs) > 0 || has(self.growFrom) && self.growFrom.exists(g, g.netboxPrefix.contains(':') == {is_ipv6})"),
        "message": "cidrs is empty; list a range, or remove this family",
        "fieldPath": format!(".{field}"),
    })
}

pub fn ipv4_blocks(_: &mut SchemaGenerator) -> Schema {
    blocks(rule("!self.contains(':')", "is IPv6; move it to spec.ipv6"), 32)
}

pub fn ipv6_blocks(_: &mut SchemaGenerator) -> Schema {
    blocks(rule("self.contains(':')", "is not IPv6; move it to spec.ipv4"), 128)
}

fn text(longest: u32, rules: &[Value]) -> Schema {
    json_schema!({"type": "string", "maxLength": longest, "x-kubernetes-validations": rules})
}

pub fn subnet(_: &mut SchemaGenerator) -> Schema {
    text(49, &[rule("isCIDR(self)", "is not a CIDR; write it as 10.9.0.0/24"), no_host_bits()])
}

pub fn ip(_: &mut SchemaGenerator) -> Schema {
    text(45, &[rule("isIP(self)", "is not an IP address; write it as 10.9.0.1")])
}

/// One rule for both mistakes, since each rule adds to the cost of every allocation.
pub fn address(_: &mut SchemaGenerator) -> Schema {
    let unreadable = "is not an address or block; write 10.96.1.5 or 10.244.3.0/24";
    let rule = json!({
        "rule": "self.contains('/') ? isCIDR(self) && cidr(self) == cidr(self).masked() : isIP(self)",
        "messageExpression": format!("self + (isCIDR(self) ? ' {HAS_HOST_BITS}' : ' {unreadable}')"),
    });
    text(49, &[rule])
}

pub fn duration(_: &mut SchemaGenerator) -> Schema {
    text(
        32,
        &[rule("self.matches('^(0|([0-9]{1,6}[smhd])+)$')", "is not a duration; write it as 90s, 10m, 1h30m or 7d")],
    )
}

pub fn owner(_: &mut SchemaGenerator) -> Schema {
    let name = "[a-z0-9]([a-z0-9.-]*[a-z0-9])?";
    let matches = format!("self.matches('^(node|(service|pod)/{name})/{name}$')");
    text(330, &[rule(&matches, "is not an owner; write node/NAME, service/NAMESPACE/NAME or pod/NAMESPACE/NAME")])
}

pub fn service_policy(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "string", "enum": ["OnDelete", "Never"]})
}

pub fn count(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "integer", "minimum": 0, "maximum": i32::MAX})
}

pub fn share(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "number", "minimum": 0.01, "maximum": 1})
}

pub fn counts(generator: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "additionalProperties": count(generator)})
}

/// A copy of something that was checked where it was first stored.
pub fn copy(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

pub fn copies(generator: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "array", "items": copy(generator)})
}
