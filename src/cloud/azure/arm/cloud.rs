//! The addresses of the three Azure clouds.

use reqwest::Url;

/// ARM's endpoint, the audience of its tokens, the authority that issues them, and the cloud's name in IMDS.
const CLOUDS: [[&str; 4]; 3] = [
    [
        "https://management.azure.com",
        "https://management.core.windows.net/",
        "https://login.microsoftonline.com/",
        "AzurePublicCloud",
    ],
    [
        "https://management.usgovcloudapi.net",
        "https://management.core.usgovcloudapi.net/",
        "https://login.microsoftonline.us/",
        "AzureUSGovernmentCloud",
    ],
    [
        "https://management.chinacloudapi.cn",
        "https://management.core.chinacloudapi.cn/",
        "https://login.chinacloudapi.cn/",
        "AzureChinaCloud",
    ],
];

/// What a process knows of its way to Azure, besides the config and the `AZURE_*` variables.
#[derive(Clone, Debug)]
pub struct Access {
    /// A managed identity gets its tokens here.
    pub imds_url: String,
    /// The `azEnvironment` of a plain VM. It is empty in the controller, which may not reach IMDS.
    pub environment: String,
}

impl From<&str> for Access {
    fn from(imds_url: &str) -> Self {
        Self {
            imds_url: imds_url.into(),
            environment: String::new(),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Cloud {
    pub endpoint: Url,
    pub audience: &'static str,
    pub authority: String,
}

impl Cloud {
    /// Either address names the cloud, and so implies the other. With neither, it is the one that the
    /// VM's metadata names as its `environment`, or else the public one.
    pub fn choose(
        endpoint: Option<&str>,
        authority: Option<&str>,
        environment: &str,
    ) -> Result<Self, String> {
        let find = |given: Option<&str>, column: usize| {
            let given = Url::parse(given?).ok();
            CLOUDS
                .into_iter()
                .find(|cloud| Url::parse(cloud[column]).ok() == given)
        };
        let named = CLOUDS
            .into_iter()
            .find(|cloud| cloud[3].eq_ignore_ascii_case(environment));
        let known = find(endpoint, 0).or(find(authority, 2)).or(named);
        let [usual_endpoint, audience, usual_authority, _] = known.unwrap_or(CLOUDS[0]);
        let endpoint = Url::parse(endpoint.unwrap_or(usual_endpoint)).ok();
        let is_private = |url: &Url| {
            let local = matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]"));
            url.scheme() == "https" || (url.scheme() == "http" && local)
        };
        Ok(Self {
            endpoint: endpoint
                .filter(is_private)
                .ok_or("loadBalancer.endpoint must be an https:// URL")?,
            audience,
            authority: authority.unwrap_or(usual_authority).into(),
        })
    }

    /// Parses `link`, if it is on the endpoint and so may be sent the token.
    pub fn own_url(&self, link: &str) -> Option<Url> {
        let url = Url::parse(link).ok()?;
        let plain = url.username().is_empty() && url.password().is_none();
        (plain && url.scheme() == self.endpoint.scheme() && url.origin() == self.endpoint.origin())
            .then_some(url)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_address_implies_the_others() {
        for [endpoint, audience, authority, name] in CLOUDS {
            let name = name.to_uppercase();
            for (e, a, name) in [
                (Some(endpoint), None, "AzureChinaCloud"),
                (None, Some(authority), ""),
                (None, None, &name),
            ] {
                let cloud = Cloud::choose(e, a, name).unwrap();
                assert_eq!(cloud.endpoint.as_str(), format!("{endpoint}/"));
                assert_eq!((cloud.audience, &*cloud.authority), (audience, authority));
            }
        }
        assert!(Cloud::choose(Some("http://arm.example"), None, "").is_err());
    }

    #[test]
    fn links_must_stay_on_the_endpoint() {
        let cloud = Cloud::choose(Some("https://arm.example"), None, "").unwrap();
        assert!(cloud.own_url("https://ARM.example:443/x?y").is_some());
        for link in [
            "http://arm.example/x",
            "https://arm.example:8443/x",
            "https://arm.example.other.example/x",
            "https://arm.example@other.example/x",
            "/x",
        ] {
            assert_eq!(cloud.own_url(link), None, "{link}");
        }
    }
}
