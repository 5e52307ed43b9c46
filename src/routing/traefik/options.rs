//! The options that Traefik takes in tags.
//!
//! Traefik refuses a whole file for one option that it does not know, so nothing is passed on unchecked. The
//! acceptance tests hold this table against the programs of Traefik 2.11 and 3.7.

use std::sync::LazyLock;

#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub enum Version {
    Two,
    #[default]
    Three,
}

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

pub struct Setting {
    /// `*` is a name that the user picks, `#` an index, and `**` all that follows.
    pub path: Vec<&'static str>,
    pub kind: Type,
    pub since: Version,
}

/// A path, then the options below it. `+` marks one that Traefik 2 lacks. An option's last character can give its type:
/// `%` number, `?` flag, `~` duration, `,` list, `!` section.
#[rustfmt::skip]
const TABLE: &[(&str, &str)] = &[
    ("http.middlewares.*", "compress! +contentType!"),
    ("http.middlewares.*.addPrefix", "prefix"),
    ("http.middlewares.*.basicAuth", "users, usersFile realm removeHeader? headerField"),
    ("http.middlewares.*.buffering", "maxRequestBodyBytes% memRequestBodyBytes% maxResponseBodyBytes% \
        memResponseBodyBytes% retryExpression"),
    ("http.middlewares.*.chain", "middlewares,"),
    ("http.middlewares.*.circuitBreaker", "expression checkPeriod~ fallbackDuration~ recoveryDuration~ \
        +responseCode%"),
    ("http.middlewares.*.compress", "excludedContentTypes, +includedContentTypes, minResponseBodyBytes% +encodings, \
        +defaultEncoding"),
    ("http.middlewares.*.contentType", "autoDetect?"),
    ("http.middlewares.*.digestAuth", "users, usersFile removeHeader? realm headerField"),
    ("http.middlewares.*.encodedCharacters", "+allowEncodedSlash? +allowEncodedBackSlash? \
        +allowEncodedNullCharacter? +allowEncodedSemicolon? +allowEncodedPercent? +allowEncodedQuestionMark? \
        +allowEncodedHash?"),
    ("http.middlewares.*.errors", "status, +statusRewrites.*% service query +errorRequestHeaders,"),
    ("http.middlewares.*.forwardAuth", "address trustForwardHeader? authResponseHeaders, authResponseHeadersRegex \
        authRequestHeaders, +maxResponseBodySize% +addAuthCookiesToResponse, +headerField +forwardBody? \
        +maxBodySize% +preserveLocationHeader? +preserveRequestMethod? +authSigninURL"),
    ("http.middlewares.*.forwardAuth.tls", "ca cert key insecureSkipVerify? caOptional?"),
    ("http.middlewares.*.grpcWeb", "+allowOrigins,"),
    ("http.middlewares.*.headers", "customRequestHeaders.* customResponseHeaders.* accessControlAllowCredentials? \
        accessControlAllowHeaders, accessControlAllowMethods, accessControlAllowOriginList, \
        accessControlAllowOriginListRegex, accessControlExposeHeaders, accessControlMaxAge% addVaryHeader? \
        allowedHosts, hostsProxyHeaders, sslProxyHeaders.* stsSeconds% stsIncludeSubdomains? stsPreload? \
        forceSTSHeader? frameDeny? customFrameOptionsValue contentTypeNosniff? browserXssFilter? \
        customBrowserXSSValue contentSecurityPolicy +contentSecurityPolicyReportOnly publicKey referrerPolicy \
        permissionsPolicy isDevelopment? featurePolicy sslRedirect? sslTemporaryRedirect? sslHost sslForceHost?"),
    ("http.middlewares.*.inFlightReq", "amount%"),
    ("http.middlewares.*.inFlightReq.sourceCriterion", "ipStrategy.depth% ipStrategy.excludedIPs, \
        +ipStrategy.ipv6Subnet% requestHeaderName requestHost?"),
    ("http.middlewares.*.ipAllowList", "sourceRange, ipStrategy! ipStrategy.depth% ipStrategy.excludedIPs, \
        +ipStrategy.ipv6Subnet% +rejectStatusCode%"),
    ("http.middlewares.*.ipWhiteList", "sourceRange, ipStrategy! ipStrategy.depth% ipStrategy.excludedIPs, \
        +ipStrategy.ipv6Subnet%"),
    ("http.middlewares.*.passTLSClientCert", "pem?"),
    ("http.middlewares.*.passTLSClientCert.info", "notAfter? notBefore? sans? serialNumber?"),
    ("http.middlewares.*.passTLSClientCert.info.issuer", "country? province? locality? organization? commonName? \
        serialNumber? domainComponent?"),
    ("http.middlewares.*.passTLSClientCert.info.subject", "country? province? locality? organization? \
        organizationalUnit? commonName? serialNumber? domainComponent?"),
    ("http.middlewares.*.plugin", "*! *.**"),
    ("http.middlewares.*.rateLimit", "average% period~ burst%"),
    ("http.middlewares.*.rateLimit.redis", "+endpoints, +tls.ca +tls.cert +tls.key +tls.insecureSkipVerify? \
        +username +password +db% +poolSize% +minIdleConns% +maxActiveConns% +readTimeout~ +writeTimeout~ \
        +dialTimeout~"),
    ("http.middlewares.*.rateLimit.sourceCriterion", "ipStrategy.depth% ipStrategy.excludedIPs, \
        +ipStrategy.ipv6Subnet% requestHeaderName requestHost?"),
    ("http.middlewares.*.redirectRegex", "regex replacement permanent?"),
    ("http.middlewares.*.redirectScheme", "scheme port permanent?"),
    ("http.middlewares.*.replacePath", "path"),
    ("http.middlewares.*.replacePathRegex", "regex replacement"),
    ("http.middlewares.*.retry", "attempts% +timeout~ initialInterval~ +maxRequestBodyBytes% +status, \
        +disableRetryOnNetworkError? +retryNonIdempotentMethod?"),
    ("http.middlewares.*.stripPrefix", "prefixes, forceSlash?"),
    ("http.middlewares.*.stripPrefixRegex", "regex,"),
    ("http.routers.*", "entryPoints, middlewares, service rule +ruleSyntax priority% tls!"),
    ("http.routers.*.observability", "+accessLogs? +metrics? +tracing? +traceVerbosity"),
    ("http.routers.*.tls", "options certResolver domains.#.main domains.#.sans,"),
    ("http.services.*", "+middlewares,"),
    ("http.services.*.loadBalancer", "sticky! +strategy +passiveHealthCheck.failureWindow~ \
        +passiveHealthCheck.maxFailedAttempts% passHostHeader? responseForwarding.flushInterval~ serversTransport"),
    ("http.services.*.loadBalancer.healthCheck", "scheme +mode path method +status% port% interval~ \
        +unhealthyInterval~ timeout~ hostname followRedirects? headers.*"),
    ("http.services.*.loadBalancer.server", "+url +weight% +preservePath? scheme port%"),
    ("http.services.*.loadBalancer.sticky", "cookie!"),
    ("http.services.*.loadBalancer.sticky.cookie", "name secure? httpOnly? sameSite +maxAge% +path +domain"),
    ("tcp.middlewares.*", "inFlightConn.amount% ipWhiteList.sourceRange, ipAllowList.sourceRange,"),
    ("tcp.routers.*", "entryPoints, middlewares, service rule +ruleSyntax priority% tls!"),
    ("tcp.routers.*.tls", "passthrough? options certResolver domains.#.main domains.#.sans,"),
    ("tcp.services.*.loadBalancer", "+serversTransport proxyProtocol! proxyProtocol.version% terminationDelay% \
        +healthCheck!"),
    ("tcp.services.*.loadBalancer.healthCheck", "+port% +send +expect +interval~ +unhealthyInterval~ +timeout~"),
    ("tcp.services.*.loadBalancer.server", "port% +tls?"),
    ("tls.stores.*", "defaultGeneratedCert.resolver defaultGeneratedCert.domain.main \
        defaultGeneratedCert.domain.sans,"),
    ("udp.routers.*", "entryPoints, service"),
    ("udp.services.*.loadBalancer.server", "port%"),
];

pub fn all() -> &'static [Setting] {
    static ALL: LazyLock<Vec<Setting>> = LazyLock::new(|| {
        let row = |(parent, options): &(&'static str, &'static str)| {
            Vec::from_iter(options.split_whitespace().map(|option| setting(parent, option)))
        };
        TABLE.iter().flat_map(row).collect()
    });
    &ALL
}

fn setting(parent: &'static str, option: &'static str) -> Setting {
    const MARKS: [(char, Type); 5] =
        [('%', Type::Number), ('?', Type::Flag), ('~', Type::Duration), (',', Type::List), ('!', Type::Section)];
    let (option, since) = option.strip_prefix('+').map_or((option, Version::Two), |rest| (rest, Version::Three));
    let marked = MARKS.iter().find_map(|(mark, kind)| Some((option.strip_suffix(*mark)?, *kind)));
    let (name, kind) = marked.unwrap_or((option, Type::Text));
    Setting { path: parent.split('.').chain(name.split('.')).collect(), kind, since }
}
