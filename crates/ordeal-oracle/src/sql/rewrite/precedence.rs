//! Mends the one place where the parser groups operators otherwise than SQLite does.

use sqlparser::ast::{BinaryOperator as Op, Expr, Value};

/// SQLite binds `||`, `->` and `->>` tighter than arithmetic: `n + j ->> 'x'` adds what it
/// extracts. Regroups a run of such operators, leaving what is in parentheses alone.
pub(super) fn regroup(expr: &mut Expr) {
    if !matches!(expr, Expr::BinaryOp { op, .. } if strength(op).is_some()) {
        return;
    }
    let (mut operands, mut operators) = (Vec::new(), Vec::new());
    flatten(std::mem::replace(expr, Expr::value(Value::Null)), &mut operands, &mut operators);
    // Joining at the strongest operator first, leftmost among equals, builds SQLite's tree.
    while let Some(index) = (0..operators.len()).rev().max_by_key(|index| strength(&operators[*index])) {
        let (right, left) = (Box::new(operands.remove(index + 1)), Box::new(operands.remove(index)));
        operands.insert(index, Expr::BinaryOp { left, op: operators.remove(index), right });
    }
    if let Some(whole) = operands.pop() {
        *expr = whole;
    }
}

fn strength(op: &Op) -> Option<u8> {
    match op {
        Op::StringConcat | Op::Arrow | Op::LongArrow => Some(4),
        Op::Multiply | Op::Divide | Op::Modulo => Some(3),
        Op::Plus | Op::Minus => Some(2),
        Op::BitwiseAnd | Op::BitwiseOr | Op::PGBitwiseShiftLeft | Op::PGBitwiseShiftRight => Some(1),
        _ => None,
    }
}

fn flatten(expr: Expr, operands: &mut Vec<Expr>, operators: &mut Vec<Op>) {
    match expr {
        Expr::BinaryOp { left, op, right } if strength(&op).is_some() => {
            flatten(*left, operands, operators);
            operators.push(op);
            flatten(*right, operands, operators);
        }
        operand => operands.push(operand),
    }
}
