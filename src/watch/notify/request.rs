//! A message's body in each format, and its signature. It does no I/O.

use aws_lc_rs::hmac;
use base64::prelude::*;
use serde_json::json;

use super::message::Message;
use crate::watch::config::MessageFormat;

/// Slack refuses a section with more than 3,000 characters, and escaping can make a text five times as long.
const MAX_SLACK_SECTION_CHARS: usize = 3000;

pub fn body(message: &Message, format: MessageFormat) -> String {
    let body = match format {
        MessageFormat::Json => json!({
            "type": message.topic,
            "timestamp": message.time,
            "data": { "task": message.task, "watcher": message.watcher, "text": message.text, "command": message.command },
        }),
        // In plain text, Slack sees no markup and no link. `text` is for a phone's notification.
        MessageFormat::Slack => {
            let text: String = escape_for_slack(&message.text).chars().take(MAX_SLACK_SECTION_CHARS).collect();
            json!({
                "text": format!("{text}\n{}", message.command),
                "mrkdwn": false,
                "unfurl_links": false,
                "blocks": [
                    { "type": "section", "text": { "type": "plain_text", "text": text, "emoji": false } },
                    { "type": "section", "text": { "type": "mrkdwn", "text": format!("`{}`", message.command) } },
                ],
            })
        }
    };
    body.to_string()
}

/// Slack reads `<…>` as a mention or a link.
fn escape_for_slack(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

/// The header `webhook-signature` of Standard Webhooks.
pub fn signature(key: &[u8], id: &str, unix_time: u64, body: &str) -> String {
    let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), format!("{id}.{unix_time}.{body}").as_bytes());
    format!("v1,{}", BASE64_STANDARD.encode(tag))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::watch::config::parse_signing_key;

    /// The values are those with which the libraries of Standard Webhooks test themselves.
    #[test]
    fn the_signature_is_that_of_standard_webhooks() {
        let key = parse_signing_key("whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw").unwrap();
        let signed = signature(&key, "msg_p5jXN8AQM9LWM0D4loKWxJek", 1_614_265_330, r#"{"test": 2432232314}"#);
        assert_eq!(signed, "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=");
    }
}
