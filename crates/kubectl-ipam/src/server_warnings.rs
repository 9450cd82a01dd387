//! The warnings that the API server sends with its answer to a write: the webhook's, and those of other policies.

use kube::Client;

use crate::output;

/// A client that prints them, as kubectl does.
pub fn printed_by(client: Client) -> Client {
    let namespace = client.default_namespace().to_owned();
    let service = tower::service_fn(move |request: http::Request<_>| {
        let (client, is_write) = (client.clone(), request.method() != http::Method::GET);
        async move {
            let response = client.send(request).await?;
            for header in response.headers().get_all(http::header::WARNING).iter().filter(|_| is_write) {
                texts(&String::from_utf8_lossy(header.as_bytes())).into_iter().for_each(output::warn_once);
            }
            Ok::<_, kube::Error>(response)
        }
    });
    Client::new(service, namespace)
}

/// A header is `299 AGENT "TEXT"`, and a proxy may join several with commas. Other codes are about caching.
fn texts(header: &str) -> Vec<String> {
    let (mut texts, mut rest) = (Vec::new(), header.chars());
    loop {
        let lead: String = rest.by_ref().take_while(|c| *c != '"').collect();
        let mut text = String::new();
        loop {
            match rest.next() {
                None => return texts,
                Some('"') => break,
                Some('\\') => text.extend(rest.next()),
                Some(c) => text.push(c),
            }
        }
        texts.extend(lead.trim_start_matches([',', ' ']).starts_with("299 ").then_some(text));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_quoted_text_of_code_299_is_a_warning() {
        assert_eq!(texts(r#"299 - "a \"b\", \\ é""#), [r#"a "b", \ é"#]);
        assert_eq!(texts(r#"110 proxy "stale", 299 - "a" "a date", 299 - "b""#), ["a", "b"]);
        for broken in ["", "299 - ", r#"299 - "open"#, r#"299 - "\"#] {
            assert_eq!(texts(broken), [""; 0], "{broken}");
        }
    }
}
