//! The options that Traefik 3 takes in tags.
//!
//! Traefik refuses a whole file for one option that it does not know, so nothing is passed on unchecked. The
//! acceptance tests load every option here into a real Traefik.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Type {
    Text,
    Number,
    Flag,
    Duration,
    /// Comma-separated.
    List,
    /// `true` turns it on with its defaults.
    Section,
}

/// A path, then the options below it. `*` is a name that the user picks and `#` an index. An option's last
/// character can give its type: `%` number, `?` flag, `~` duration, `,` list, `!` section.
#[rustfmt::skip]
const TABLE: &[(&str, &str)] = &[
    ("http.routers.*", "rule ruleSyntax service priority% entryPoints, middlewares, tls!"),
    ("http.routers.*.tls", "options certResolver domains.#.main domains.#.sans,"),
    ("http.routers.*.observability", "accessLogs? metrics? tracing? traceVerbosity"),
    ("http.services.*.loadBalancer", "passHostHeader? serversTransport strategy responseForwarding.flushInterval~ sticky! sticky.cookie!"),
    ("http.services.*.loadBalancer.server", "port% scheme url weight% preservePath?"),
    ("http.services.*.loadBalancer.sticky.cookie", "name secure? httpOnly? sameSite maxAge% path domain"),
    ("http.services.*.loadBalancer.healthCheck", "scheme mode path method status% port% interval~ unhealthyInterval~ timeout~ hostname followRedirects? headers.*"),
    ("http.services.*.loadBalancer.passiveHealthCheck", "failureWindow~ maxFailedAttempts%"),
    ("http.middlewares.*", "compress! contentType! addPrefix.prefix chain.middlewares, grpcWeb.allowOrigins, plugin.*.* plugin.*.*.*"),
    ("http.middlewares.*.basicAuth", "users, usersFile realm removeHeader? headerField"),
    ("http.middlewares.*.digestAuth", "users, usersFile realm removeHeader? headerField"),
    ("http.middlewares.*.buffering", "maxRequestBodyBytes% memRequestBodyBytes% maxResponseBodyBytes% memResponseBodyBytes% retryExpression"),
    ("http.middlewares.*.circuitBreaker", "expression checkPeriod~ fallbackDuration~ recoveryDuration~ responseCode%"),
    ("http.middlewares.*.compress", "excludedContentTypes, includedContentTypes, minResponseBodyBytes% encodings, defaultEncoding"),
    ("http.middlewares.*.errors", "status, service query"),
    ("http.middlewares.*.forwardAuth", "address trustForwardHeader? authResponseHeaders, authResponseHeadersRegex authRequestHeaders, addAuthCookiesToResponse, \
        headerField forwardBody? maxBodySize% preserveLocationHeader? preserveRequestMethod? tls.ca tls.cert tls.key tls.insecureSkipVerify?"),
    ("http.middlewares.*.headers", "customRequestHeaders.* customResponseHeaders.* accessControlAllowCredentials? accessControlAllowHeaders, accessControlAllowMethods, \
        accessControlAllowOriginList, accessControlAllowOriginListRegex, accessControlExposeHeaders, accessControlMaxAge% addVaryHeader? allowedHosts, hostsProxyHeaders, \
        sslProxyHeaders.* stsSeconds% stsIncludeSubdomains? stsPreload? forceSTSHeader? frameDeny? customFrameOptionsValue contentTypeNosniff? browserXssFilter? \
        customBrowserXSSValue contentSecurityPolicy contentSecurityPolicyReportOnly publicKey referrerPolicy permissionsPolicy isDevelopment?"),
    ("http.middlewares.*.ipAllowList", "sourceRange, rejectStatusCode% ipStrategy.depth% ipStrategy.excludedIPs, ipStrategy.ipv6Subnet%"),
    ("http.middlewares.*.ipWhiteList", "sourceRange, ipStrategy.depth% ipStrategy.excludedIPs,"),
    ("http.middlewares.*.inFlightReq", "amount%"),
    ("http.middlewares.*.inFlightReq.sourceCriterion", "requestHeaderName requestHost? ipStrategy.depth% ipStrategy.excludedIPs,"),
    ("http.middlewares.*.passTLSClientCert", "pem? info.notAfter? info.notBefore? info.sans? info.serialNumber? info.subject.commonName? info.issuer.commonName?"),
    ("http.middlewares.*.rateLimit", "average% period~ burst%"),
    ("http.middlewares.*.rateLimit.sourceCriterion", "requestHeaderName requestHost? ipStrategy.depth% ipStrategy.excludedIPs,"),
    ("http.middlewares.*.redirectRegex", "regex replacement permanent?"),
    ("http.middlewares.*.redirectScheme", "scheme port permanent?"),
    ("http.middlewares.*.replacePath", "path"),
    ("http.middlewares.*.replacePathRegex", "regex replacement"),
    ("http.middlewares.*.retry", "attempts% initialInterval~"),
    ("http.middlewares.*.stripPrefix", "prefixes,"),
    ("http.middlewares.*.stripPrefixRegex", "regex,"),
    ("tcp.routers.*", "rule ruleSyntax service priority% entryPoints, middlewares, tls!"),
    ("tcp.routers.*.tls", "passthrough? options certResolver domains.#.main domains.#.sans,"),
    ("tcp.services.*.loadBalancer", "serversTransport proxyProtocol.version% server.port% server.tls?"),
    ("tcp.services.*.loadBalancer.healthCheck", "port% send expect interval~ unhealthyInterval~ timeout~"),
    ("tcp.middlewares.*", "inFlightConn.amount% ipAllowList.sourceRange, ipWhiteList.sourceRange,"),
];

/// Every option: its path and its type.
pub fn all() -> impl Iterator<Item = (Vec<&'static str>, Type)> {
    const MARKS: [(char, Type); 5] =
        [('%', Type::Number), ('?', Type::Flag), ('~', Type::Duration), (',', Type::List), ('!', Type::Section)];
    TABLE.iter().flat_map(|(parent, options)| {
        options.split_whitespace().map(move |option| {
            let marked = MARKS.iter().find_map(|(mark, kind)| Some((option.strip_suffix(*mark)?, *kind)));
            let (name, kind) = marked.unwrap_or((option, Type::Text));
            (parent.split('.').chain(name.split('.')).collect(), kind)
        })
    })
}
