//! Spares the backtracking engine the starts that cannot be the first to match.
//!
//! If `.*ERROR` matches from within a line, it also matches from one character before. So it need
//! only be tried where the search or a line begins, which makes a miss linear and not quadratic.
//! The same holds for any class in the place of the dot.

use fancy_regex::{Expr, LookAround};

/// A pattern with the same first match as `pattern`, which is in `fancy-regex`'s syntax.
pub fn narrow(pattern: &str) -> String {
    let tree = Expr::parse_tree(pattern).ok();
    // With a backreference it matters what the run took.
    let refers = |expr: &Expr| matches!(expr, Expr::Backref { .. } | Expr::AstNode(..));
    let tree = tree.filter(|tree| !tree.expr.has_descendant(refers) && !runs_linearly(&tree.expr));
    let Some(class) = tree.as_ref().and_then(|tree| leading_run(&tree.expr, true)) else {
        return pattern.to_owned();
    };
    let mut before = String::new();
    class.to_str(&mut before, 0);
    format!(r"(?:\G|(?<!{before}))(?:{pattern})")
}

/// The class of which a match of `expr` could as well have taken one more character at its start.
/// `is_last` tells that nothing follows `expr` in the pattern.
fn leading_run(expr: &Expr, is_last: bool) -> Option<&Expr> {
    match expr {
        Expr::Repeat {
            child,
            hi: usize::MAX,
            ..
        } if matches!(**child, Expr::Any { .. } | Expr::Delegate { .. }) => Some(child),
        Expr::Group(inner) => leading_run(inner, is_last),
        Expr::LookAround(inner, LookAround::LookAhead) if is_last => leading_run(inner, true),
        Expr::Alt(branches) => common(branches.iter().map(|it| leading_run(it, is_last))),
        Expr::Concat(items) => {
            // What follows a lookahead starts at the same place, and so needs the same run.
            let is_ahead =
                |item: &&Expr| matches!(item, Expr::LookAround(_, LookAround::LookAhead));
            let (aheads, rest) = items.split_at(items.iter().take_while(is_ahead).count());
            let next = match rest.first() {
                Some(next) => Some(leading_run(next, is_last && rest.len() == 1)),
                None => (!is_last).then_some(None),
            };
            common(aheads.iter().map(|it| leading_run(it, true)).chain(next))
        }
        _ => None,
    }
}

fn common<'a>(mut classes: impl Iterator<Item = Option<&'a Expr>>) -> Option<&'a Expr> {
    let first = classes.next()?;
    first.filter(|_| classes.all(|class| class == first))
}

/// Whether all that `expr` needs is a lookahead at its end, which the engine does without
/// backtracking unless we add to it.
fn runs_linearly(expr: &Expr) -> bool {
    let is_hard = |expr: &Expr| matches!(expr, Expr::LookAround(..) | Expr::AtomicGroup(_));
    let Expr::Concat(items) = expr else {
        return false;
    };
    matches!(&items[..], [rest @ .., Expr::LookAround(last, LookAround::LookAhead)]
        if !rest.iter().chain([&**last]).any(|item| item.has_descendant_or_self(is_hard)))
}

#[cfg(test)]
mod tests {
    use fancy_regex::Regex;

    use super::*;

    const PARTS: &str = r".* .* .+? [ab]* [ab]{2,} (.*) (.*)? (?s:.)* .*+ (.*a|b) (?:.*a|.+b) a b \n | (.*)b\1
        (?=.*a) (?=.*b) (?=.*a|b) (?=[ab]*c) (?!.*a) ((?=.*a)(?=.*c)) (?<!a) (?<=b) (?=a) \z";

    #[test]
    fn narrowing_changes_no_match() {
        let mut rng = fastrand::Rng::with_seed(1);
        let parts = Vec::from_iter(PARTS.split_whitespace());
        let mut narrowed = 0;
        for _ in 0..1500 {
            let pattern =
                String::from_iter((0..rng.usize(1..5)).map(|_| *rng.choice(&parts).unwrap()));
            let narrow = narrow(&pattern);
            if narrow == pattern {
                continue;
            }
            narrowed += 1;
            let regexes = [&pattern, &narrow].map(|it| Regex::new(it).unwrap());
            for _ in 0..30 {
                let text =
                    String::from_iter((0..7).map(|_| rng.choice(['a', 'b', 'c', '\n']).unwrap()));
                let from = rng.usize(..4);
                let [plain, narrow] = regexes.each_ref().map(|regex| {
                    let groups = regex.captures_from_pos(&*text, from).unwrap()?;
                    Some(Vec::from_iter(groups.iter().map(|it| Some(it?.range()))))
                });
                assert_eq!(plain, narrow, "{pattern} in {text:?} from {from}");
            }
        }
        assert!(narrowed > 300, "{narrowed}");
    }
}
