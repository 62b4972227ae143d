//! SQL text to `sqlparser`'s tree, with its grammar narrowed to ours.
//!
//! The tokens are screened first. Foreign operators are refused by name, and every word that is
//! not one of our keywords becomes a plain name, so `user`, `time` and `key` need no quotes.

use std::any::TypeId;
use std::thread;

use sqlparser::ast;
use sqlparser::dialect::{Dialect, DuckDbDialect, Precedence};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

use super::{CompileError, DEPTH_MAX};

pub(super) const SQL_BYTES_MAX: usize = 1 << 20;
const TOKENS_MAX: usize = 100_000;

/// Enough to drop a chain of `TOKENS_MAX` operators. Only the pages in use take memory.
const STACK_BYTES: usize = 64 << 20;

/// Parses `sql` and hands the tree to `lower`.
///
/// `sqlparser` nests a chain of operators as deep as it is long and drops it by recursion, also
/// when parsing fails. So the tree lives and dies on a thread whose stack is known to be enough.
pub(crate) fn with_parsed<T: Send>(
    sql: &str,
    lower: impl FnOnce(&ast::Expr) -> Result<T, CompileError> + Send,
) -> Result<T, CompileError> {
    thread::scope(|scope| {
        thread::Builder::new()
            .stack_size(STACK_BYTES)
            .spawn_scoped(scope, || lower(&parse(sql)?))
            .map_err(|error| CompileError::new(format!("cannot start the SQL parser: {error}")))?
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn parse(sql: &str) -> Result<ast::Expr, CompileError> {
    let mut parser = Parser::new(&Grammar)
        .with_recursion_limit(DEPTH_MAX + 2)
        .with_tokens_with_locations(tokenize(sql)?);
    let parsed = parser.parse_expr().map_err(|error| match error {
        ParserError::RecursionLimitExceeded => CompileError::too_deep(),
        ParserError::ParserError(cause) | ParserError::TokenizerError(cause) => invalid(&cause),
    })?;
    match &parser.peek_token_ref().token {
        Token::EOF => Ok(parsed),
        extra => Err(CompileError::new(format!("invalid SQL: unexpected `{extra}`"))),
    }
}

fn invalid(cause: &str) -> CompileError {
    // The parser's line and column are those of the expression, and would pass for the config's.
    let is_place = |place: &str| place.split(", Column: ").all(|part| part.parse::<u64>().is_ok());
    let placed = cause.rsplit_once(" at Line: ").filter(|(_, place)| is_place(place));
    let cause = placed.map_or(cause, |(cause, _)| cause);
    let mut cause = match cause.split_once("found: ") {
        Some((wanted, "EOF")) => format!("{wanted}found the end"),
        Some((wanted, found)) => format!("{wanted}found `{found}`"),
        None => cause.replace("before EOF.", "before the end").replace(" EOF ", " end "),
    };
    cause = cause.replacen("Expected: ", "Expected ", 1);
    cause.get_mut(..1).into_iter().for_each(str::make_ascii_lowercase);
    CompileError::new(format!("invalid SQL: {cause}"))
}

fn tokenize(sql: &str) -> Result<Vec<TokenWithSpan>, CompileError> {
    if sql.len() > SQL_BYTES_MAX {
        return Err(CompileError::new("the expression is longer than 1 MiB"));
    }
    if sql.contains('\0') {
        return Err(CompileError::new("an expression cannot hold NUL"));
    }
    let tokens = Tokenizer::new(&Grammar, sql).tokenize_with_location();
    let mut tokens = tokens.map_err(|error| invalid(&error.to_string()))?;
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    if tokens.is_empty() {
        return Err(CompileError::new("the expression is empty"));
    }
    if tokens.len() > TOKENS_MAX {
        return Err(CompileError::new(format!("the expression has more than {TOKENS_MAX} tokens")));
    }

    let mut screened: Vec<TokenWithSpan> = Vec::with_capacity(tokens.len());
    let mut tokens = tokens.into_iter().peekable();
    while let Some(mut token) = tokens.next() {
        if token.token != Token::Period || !ends_with_lookup_name(&screened) {
            refuse_foreign(&token.token)?;
        }
        if let Token::Word(word) = &mut token.token {
            let before = screened.last().map_or(&Token::EOF, |token| &token.token);
            let after = tokens.peek().map_or(&Token::EOF, |token| &token.token);
            let is_operator = word.keyword == Keyword::ILIKE && awaits_operator(&screened);
            if !is_operator && !is_keyword(before, word.keyword, after) {
                word.keyword = Keyword::NoKeyword;
            }
            // A type of several words, such as `TIMESTAMP WITH TIME ZONE`, becomes one name.
            let is_type = keyword_of(before) == Keyword::AS;
            while is_type
                && let Some(more) = tokens.next_if(|next| matches!(next.token, Token::Word(_)))
            {
                word.value += &format!(" {}", more.token);
            }
        }
        screened.push(token);
        respell_extract(&mut screened);
    }
    Ok(screened)
}

/// Whether they end as `LOOKUP(ads` does, the one place where a dot may follow.
fn ends_with_lookup_name(tokens: &[TokenWithSpan]) -> bool {
    let [.., function, open, _] = tokens else { return false };
    matches!(&function.token, Token::Word(word) if word.value.eq_ignore_ascii_case("lookup"))
        && open.token == Token::LParen
}

/// Whether they end with an operand, and perhaps `NOT`. No name can come next.
fn awaits_operator(tokens: &[TokenWithSpan]) -> bool {
    use Keyword::{END, FALSE, NOT, NULL, NoKeyword, TRUE};
    let tokens = match tokens {
        [earlier @ .., last] if keyword_of(&last.token) == NOT => earlier,
        all => all,
    };
    tokens.last().is_some_and(|last| match &last.token {
        Token::Word(word) => matches!(word.keyword, NoKeyword | END | NULL | TRUE | FALSE),
        other => matches!(other, Token::RParen | Token::Number(..) | Token::SingleQuotedString(_)),
    })
}

/// If they end as `EXTRACT(hour FROM` does, makes that `date_part('hour',`.
fn respell_extract(tokens: &mut [TokenWithSpan]) {
    let [.., function, open, part, from] = tokens else { return };
    if !is_word(&function.token, "extract")
        || open.token != Token::LParen
        || !is_word(&from.token, "from")
    {
        return;
    }
    if let Token::Word(word) = &part.token {
        part.token = Token::SingleQuotedString(word.value.to_lowercase());
    }
    (function.token, from.token) = (Token::make_word("date_part", None), Token::Comma);
    if let Token::Word(word) = &mut function.token {
        word.keyword = Keyword::NoKeyword;
    }
}

/// Whether the token is this word, in any case and with no quotes.
fn is_word(token: &Token, wanted: &str) -> bool {
    matches!(token, Token::Word(word)
        if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(wanted))
}

/// Reads `INTERVAL '5 minutes'`, `INTERVAL 5 MINUTE` or `INTERVAL (n) MINUTE`.
fn parse_interval(parser: &mut Parser) -> Result<ast::Expr, ParserError> {
    parser.advance_token();
    let value = Box::new(parser.parse_prefix()?);
    let has_unit = matches!(&parser.peek_token_ref().token,
        Token::Word(word) if word.keyword == Keyword::NoKeyword);
    let unit = has_unit.then(|| parser.parse_identifier()).transpose()?;
    Ok(ast::Expr::Interval(ast::Interval {
        value,
        leading_field: unit.map(ast::DateTimeField::Custom),
        leading_precision: None,
        last_field: None,
        fractional_seconds_precision: None,
    }))
}

fn keyword_of(token: &Token) -> Keyword {
    match token {
        Token::Word(word) => word.keyword,
        _ => Keyword::NoKeyword,
    }
}

fn is_keyword(before: &Token, keyword: Keyword, after: &Token) -> bool {
    use Keyword::*;
    match keyword {
        _ if [before, after].contains(&&Token::Period) => false,
        AND | AS | BETWEEN | CASE | DISTINCT | ELSE | END | FALSE | IN | IS | LIKE | NOT | NULL
        | OR | THEN | TRUE | WHEN | WHERE => true,
        CAST | TRY_CAST | FILTER => *after == Token::LParen,
        FROM => keyword_of(before) == DISTINCT && !matches!(after, Token::RParen),
        ESCAPE | DATE | TIMESTAMP | TIMESTAMPTZ => matches!(after, Token::SingleQuotedString(_)),
        _ => false,
    }
}

fn refuse_foreign(token: &Token) -> Result<(), CompileError> {
    use Token::*;
    let error = || CompileError::new(format!("`{token}` is not supported in an expression"));
    match token {
        Word(_)
        | Number(_, false)
        | SingleQuotedString(_)
        | LParen
        | RParen
        | Comma
        | Eq
        | DoubleEq
        | Neq
        | Lt
        | LtEq
        | Gt
        | GtEq
        | Plus
        | Minus
        | Mul
        | Div
        | DuckIntDiv
        | Mod
        | StringConcat
        | DoubleColon => Ok(()),
        Period | LBracket => Err(error().with_help(
            "expressions read fields by name: declare a field with this `path`, \
             or put a name that has such characters in double quotes",
        )),
        Overlap | Ampersand | Pipe | ExclamationMark => {
            Err(error().with_help("conditions combine with AND, OR and NOT"))
        }
        _ => Err(error()),
    }
}

#[derive(Debug)]
struct Grammar;

impl Dialect for Grammar {
    /// `sqlparser` reads `//` only for DuckDB. That is all that this changes in an expression.
    fn dialect(&self) -> TypeId {
        TypeId::of::<DuckDbDialect>()
    }

    /// `interval` is still a field's name, unless a literal or a parenthesis follows it.
    fn parse_prefix(&self, parser: &mut Parser) -> Option<Result<ast::Expr, ParserError>> {
        use Token::{LParen, Number, SingleQuotedString};
        let is_interval = is_word(&parser.peek_token_ref().token, "interval")
            && matches!(
                parser.peek_nth_token_ref(1).token,
                SingleQuotedString(_) | Number(..) | LParen
            );
        is_interval.then(|| parse_interval(parser))
    }

    fn is_identifier_start(&self, character: char) -> bool {
        character.is_alphabetic() || character == '_'
    }

    fn is_identifier_part(&self, character: char) -> bool {
        character.is_alphanumeric() || character == '_'
    }

    fn is_delimited_identifier_start(&self, character: char) -> bool {
        character == '"'
    }

    fn is_reserved_for_identifier(&self, keyword: Keyword) -> bool {
        keyword != Keyword::NoKeyword
    }

    fn supports_filter_during_aggregation(&self) -> bool {
        true
    }

    /// As in PostgreSQL, `||` binds more loosely than arithmetic.
    fn get_next_precedence(&self, parser: &Parser) -> Option<Result<u8, ParserError>> {
        let is_concat = parser.peek_token_ref().token == Token::StringConcat;
        is_concat.then(|| Ok(self.prec_value(Precedence::PgOther)))
    }
}
