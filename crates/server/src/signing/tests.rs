//! What a signature covers, and the ways around it that must not work.

use std::path::Path;

use super::*;

const KEY: &str = "0123456789abcdef";
const EXPIRES: u64 = 1_800_000_000;
const QUERY: &str = "site=a+b&price=${AUCTION_PRICE}&campaign=17";

fn signer(stream: &str, keys: &[&str]) -> Signer {
    let text = format!(
        "[streams.{stream}]\npublic = true\n\
         [streams.{stream}.fields]\ncampaign = 'uint'\nsite = 'string'\nprice = 'decimal'\n\
         id = {{ type = 'uint', path = 'ids[]' }}\n\
         [signing.{stream}]\nkeys = {keys:?}\nparams = ['site', 'ids', 'campaign']"
    );
    Signer::of(&Config::parse(&text, Path::new("a.toml"), &|_| None).unwrap(), 0).unwrap()
}

#[test]
fn the_signature_is_the_one_that_openssl_gives() {
    // printf '6:pixels,10:1800000000,8:campaign,2:17,4:site,3:a b,' |
    //   openssl dgst -sha256 -hmac 0123456789abcdef
    let signature = "e53b687c00dc253283f12df2410599d4fcc226caff1d4e1bb8abeccd41ebf589";
    let signed = signer("pixels", &[KEY]).sign(QUERY, EXPIRES).unwrap();
    assert_eq!(signed, format!("{QUERY}&_exp={EXPIRES}&_sig={signature}"));
    assert_eq!(without_signature(&signed), format!("{QUERY}&_exp={EXPIRES}"));
}

#[test]
fn only_changes_that_leave_the_signed_values_alone_pass() {
    use SignError::*;
    let signer = signer("pixels", &[KEY]);
    let signed = signer.sign(QUERY, EXPIRES).unwrap();
    for (from, to, outcome) in [
        ("${AUCTION_PRICE}", "2.5&cache=991", Ok(())),
        ("a+b", "%61%20b", Ok(())),
        ("a+b", "a%2Bb", Err(Forged)),
        ("=17", "=18", Err(Forged)),
        ("&campaign=17", "", Err(Forged)),
        ("=17", "=17&ids=", Err(Forged)),
        ("=17", "=17&ids", Err(Forged)),
        ("a+b&price=${AUCTION_PRICE}&campaign=17", "a+b%26campaign=17", Err(Forged)),
        ("_exp=18", "_exp=19", Err(Forged)),
        ("_sig=", "_sig=0", Err(Forged)),
        ("_sig=", "_sig=&x=", Err(Forged)),
        ("_sig=", "x=", Err(Unsigned)),
        ("_exp=", "x=", Err(Unsigned)),
        ("=17", "=17&campaign=18", Err(Repeated("campaign".into()))),
        ("=17", "=17&%63ampaign=18", Err(Repeated("campaign".into()))),
        ("=17", "=17&amp;campaign=18", Err(Repeated("campaign".into()))),
        ("&", "&amp;", Ok(())),
        ("=17", "=17&campaign", Err(Repeated("campaign".into()))),
        ("=17", "=17&%5Fexp=1", Err(Repeated("_exp".into()))),
        ("=17", "=17&Campaign=18", Err(Respelled("campaign".into()))),
        ("=17", "=17&ids%5B%5D=1", Err(Respelled("ids".into()))),
    ] {
        assert!(signed.contains(from), "{from}");
        assert_eq!(signer.verify(&signed.replace(from, to), 0), outcome, "{to}");
    }
}

#[test]
fn a_url_is_good_for_one_stream_until_it_expires_or_its_key_goes() {
    const NEW_KEY: &str = "fedcba9876543210";
    let old = signer("pixels", &[KEY]);
    let signed = old.sign(QUERY, EXPIRES).unwrap();
    assert_eq!(old.verify(&signed, EXPIRES - 1), Ok(()));
    assert_eq!(old.verify(&signed, EXPIRES), Err(SignError::Expired));
    assert_eq!(signer("clicks", &[KEY]).verify(&signed, 0), Err(SignError::Forged));

    let (both, new) = (signer("pixels", &[NEW_KEY, KEY]), signer("pixels", &[NEW_KEY]));
    assert_eq!(both.verify(&signed, 0), Ok(()));
    assert_eq!(new.verify(&signed, 0), Err(SignError::Forged));
    assert_eq!(new.verify(&both.sign(QUERY, EXPIRES).unwrap(), 0), Ok(()));
}

#[test]
fn a_url_that_could_never_verify_is_not_signed() {
    let signer = signer("pixels", &[KEY]);
    assert_eq!(signer.sign("site=${SITE}", 1), Err(SignError::Macro("site".into())));
    assert_eq!(signer.sign("site=a&site=b", 1), Err(SignError::Repeated("site".into())));
    assert!(matches!(signer.sign("stie=a", 1), Err(SignError::NothingCovered(_))));
    assert_eq!(signer.sign("_exp=1", 1), Err(SignError::AlreadySigned));
}

/// A ledger's stream that reads its currency from `cur`, and signs only these parameters.
fn ledger_signer(params: &str) -> Signer {
    let text = format!(
        "[streams.events]\npublic = true\ntime = 'ts'\n\
         [streams.events.fields]\nts = 'time'\ntype = 'string'\ncampaign = 'string'\nauction = 'string'\n\
         cur = 'string'\ncurrency = {{ type = 'string', expr = 'UPPER(cur)' }}\nsite = 'string'\n\
         [ledger]\nstreams = 'events'\n\
         [signing.events]\nkeys = ['{KEY}']\nparams = ['type', 'campaign', 'auction', {params}]"
    );
    Signer::of(&Config::parse(&text, Path::new("a.toml"), &|_| None).unwrap(), 0).unwrap()
}

const PIXEL: &str = "type=impression&campaign=c1&auction=a1";

#[test]
fn a_parameter_that_decides_money_is_signed_or_absent() {
    let signer = ledger_signer("'quantity'");
    let signed = signer.sign(&format!("{PIXEL}&quantity=2&price=${{P}}"), EXPIRES).unwrap();
    assert_eq!(signer.verify(&format!("{signed}&site=a&device="), 0), Ok(()));
    for name in ["exchange", "device", "cur", "event_id", "name", "ts"] {
        let refusal = || SignError::UnsignedMoney(name.into());
        assert_eq!(signer.verify(&format!("{signed}&{name}=1&{name}="), 0), Err(refusal()));
        assert_eq!(signer.sign(&format!("{PIXEL}&{name}=1"), EXPIRES), Err(refusal()));
    }
    let refusal = SignError::UnsignedMoney("name".into());
    assert_eq!(signer.verify(&format!("%6Eame=1&{signed}"), 0), Err(refusal));
}

#[test]
fn no_price_can_be_added_to_a_url_that_was_signed_with_none() {
    let signer = ledger_signer("");
    for query in [PIXEL.to_owned(), format!("{PIXEL}&price=")] {
        let signed = signer.sign(&query, EXPIRES).unwrap();
        assert_eq!(signer.verify(&signed, 0), Ok(()));
        let priced = format!("{signed}&%70rice=0");
        assert_eq!(signer.verify(&priced, 0), Err(SignError::AddedPrice("price".into())));
        assert_eq!(signer.verify(&priced.replace("&_noprice=1", ""), 0), Err(SignError::Forged));
    }
    // printf '6:events,10:1800000000,8:_noprice,1:1,7:auction,2:a1,8:campaign,2:c1,4:type,10:impression,' |
    //   openssl dgst -sha256 -hmac 0123456789abcdef
    let signature = "6be8f63cac17eca5ccf38da4b005f09d1e67e40fe7607be725c3f199dc70e09d";
    let expected = format!("{PIXEL}&_exp={EXPIRES}&_noprice=1&_sig={signature}");
    assert_eq!(signer.sign(PIXEL, EXPIRES), Ok(expected));
}

#[test]
fn a_url_that_was_signed_before_there_was_a_mark_is_still_good() {
    let signed = "type=impression&campaign=c1&auction=a1&_exp=1798843141\
                  &_sig=c70240a2495c294958729f97a04d6424b1633b7863c2218916e935c2e2340a6c";
    assert_eq!(ledger_signer("").verify(signed, 0), Ok(()));
}
