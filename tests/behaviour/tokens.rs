//! Tokens are equal exactly when their values are.

use deltafifo::Token;

#[test]
fn different_values_make_different_tokens() {
    let mut values: Vec<Vec<u8>> = vec![vec![]];
    for len in 1..40 {
        values.push(vec![0; len]);
        for at in 0..len {
            values.extend(
                [1, 0x80].map(|byte| (0..len).map(|i| if i == at { byte } else { 0 }).collect()),
            );
        }
    }
    let mut tokens: Vec<Token> = values.iter().map(Token::from).collect();
    tokens.extend([0, 1, -1, i64::MIN].map(Token::from));
    tokens.push(u64::MAX.into());
    for (i, a) in tokens.iter().enumerate() {
        assert_eq!(tokens.iter().position(|b| a == b), Some(i));
    }
}

#[test]
fn the_same_value_makes_the_same_token_whatever_its_type() {
    for text in ["7", "ad8dfd45-9d50-42fa-b0f2-26d6afe975f9"] {
        assert_eq!(Token::from(text), Token::from(&Some(text.to_owned())));
        assert_eq!(Token::from(text), Token::from(text.as_bytes().to_vec()));
    }
    assert_eq!(Token::from(7_u8), Token::from(Some(7_i64)));
    assert_eq!(Token::from(7_u128), Token::from(7_u128.to_be_bytes()));
    assert_eq!(Token::from(""), Token::from(None::<u8>));
}
