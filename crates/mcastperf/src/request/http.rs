//! `mcastperf http`: the time that a web server takes to deliver a page.

use super::{Answer, Case, RequestOptions};
use crate::control::TIMEOUTS;
use crate::output::Printer;
use mcastsys::units;
use std::time::{Duration, Instant};
use ureq::Agent;
use ureq::http::Uri;

fn plain_url(text: &str) -> Result<Uri, String> {
    let whole = if text.contains("://") { text.into() } else { format!("http://{text}") };
    match whole.parse::<Uri>() {
        Ok(url)
            if url.scheme_str() == Some("http")
                && url.host().is_some_and(|host| !host.is_empty()) =>
        {
            Ok(url)
        }
        _ => Err("expected a URL such as http://host:8080/page. There is no TLS".into()),
    }
}

#[derive(clap::Args)]
pub struct Options {
    #[arg(required = true, value_name = "URL", value_parser = plain_url)]
    urls: Vec<Uri>,
    /// Requests for each URL
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..))]
    count: u32,
    /// Give up on a request after this long
    #[arg(long, value_name = "TIME", default_value = "20s", value_parser = units::time_in(TIMEOUTS))]
    timeout: Duration,
    #[command(flatten)]
    requests: RequestOptions,
}

fn fetch(agent: &Agent, url: &Uri, case: &mut Case) -> Result<Answer, ureq::Error> {
    let start = Instant::now();
    let mut response = agent.get(url).call()?;
    let first = start.elapsed();
    let bytes = std::io::copy(&mut response.body_mut().as_reader(), &mut std::io::sink())?;
    let last = start.elapsed();
    // An error page is quick, and is not what was asked for. Nor is a redirection.
    if !response.status().is_success() {
        return Ok(Answer::DataError(format!("{url} answers {}", response.status())));
    }
    case.bytes = Some(bytes);
    Ok(Answer::Came(first, last))
}

pub fn run(options: &Options, printer: &Printer) -> anyhow::Result<()> {
    let agent: Agent = Agent::config_builder()
        .proxy(None)
        .max_redirects(0)
        .http_status_as_error(false)
        .timeout_global(Some(options.timeout))
        .max_idle_connections(if options.requests.reconnect { 0 } else { options.urls.len() })
        .max_idle_age(Duration::from_secs(3600))
        .user_agent("mcastperf")
        .build()
        .into();
    let case = |url: &Uri| Case { protocol: "http", url: Some(url.to_string()), ..Case::default() };
    options.requests.run(
        options.urls.iter().map(case).collect(),
        options.count,
        printer,
        |index, case| {
            fetch(&agent, &options.urls[index], case)
                .unwrap_or_else(|error| Answer::NetworkError(error.to_string()))
        },
    )
}
