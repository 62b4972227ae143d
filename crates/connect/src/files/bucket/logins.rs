//! Keeps the environment's credentials from taking the place of those in `options`.
//!
//! Given several ways to log in, `object_store` takes the first in an order of its own, wherever
//! each came from. So it is shown only the way that `options` names.

use super::Cloud;

/// The options that make up one way to log in, by their usual names.
enum Way {
    /// Parts of different keys never fit together, so `options` holds all of them or none.
    Keys(&'static [&'static str]),
    /// The platform may put the parts that `options` lacks in the environment.
    Identity(&'static [&'static str]),
}

const S3: &[Way] = &[
    Way::Keys(&["aws_access_key_id", "aws_secret_access_key", "aws_session_token"]),
    Way::Identity(&["aws_role_arn", "aws_web_identity_token_file"]),
    Way::Identity(&["aws_container_credentials_relative_uri"]),
    Way::Identity(&[
        "aws_container_credentials_full_uri",
        "aws_container_authorization_token_file",
    ]),
    Way::Keys(&["aws_skip_signature"]),
];

const GOOGLE: &[Way] = &[Way::Keys(&[
    "google_service_account",
    "google_service_account_key",
    "google_application_credentials",
    "google_bearer_token",
    "google_skip_signature",
])];

const AZURE_CLIENT: &str = "azure_storage_client_id";
const AZURE_SECRET: &str = "azure_storage_client_secret";
/// It picks among the credentials there are, so in `options` it rules none out.
const AZURE_TYPE: &str = "azure_credential_type";

const AZURE: &[Way] = &[
    Way::Keys(&[
        "azure_storage_account_key",
        "azure_storage_sas_key",
        "azure_storage_token",
        "azure_use_azure_cli",
        "azure_skip_signature",
        AZURE_TYPE,
    ]),
    Way::Identity(&[AZURE_CLIENT, AZURE_SECRET]),
    Way::Identity(&[AZURE_CLIENT, "azure_federated_token_file"]),
    Way::Identity(&[AZURE_CLIENT, "azure_msi_endpoint"]),
    Way::Identity(&["azure_object_id", "azure_msi_endpoint"]),
    Way::Identity(&["azure_msi_resource_id", "azure_msi_endpoint"]),
    Way::Identity(&[
        "azure_fabric_token_service_url",
        "azure_fabric_workload_host",
        "azure_fabric_session_token",
        "azure_fabric_cluster_identifier",
    ]),
];

/// Whether a setting of the environment may join `options`. Both are lists of names and values.
pub(super) fn may_join(
    cloud: Cloud,
    name: &str,
    environment: &[(&str, &str)],
    options: &[(&str, &str)],
) -> bool {
    let ways = match cloud {
        Cloud::S3 => S3,
        Cloud::Google => GOOGLE,
        Cloud::Azure => AZURE,
    };
    let is_login = |name: &str| {
        ways.iter().any(|(Way::Keys(parts) | Way::Identity(parts))| parts.contains(&name))
    };
    let chosen = options.iter().filter(|&&(name, value)| name != AZURE_TYPE && value != "false");
    let chosen: Vec<_> = chosen.map(|&(name, _)| name).filter(|name| is_login(name)).collect();
    if chosen.is_empty() || !is_login(name) {
        return true;
    }
    let [theirs, ours] =
        [environment, options].map(|all| all.iter().find(|(name, _)| *name == AZURE_CLIENT));
    if name == AZURE_SECRET && theirs.zip(ours).is_some_and(|(theirs, ours)| theirs != ours) {
        return false;
    }
    ways.iter().any(|way| match way {
        Way::Keys(_) => false,
        Way::Identity(parts) => chosen.iter().chain([&name]).all(|part| parts.contains(part)),
    })
}

#[cfg(test)]
mod tests {
    use super::super::options::canonical;
    use super::*;

    /// Those of the environment's names that are used. A setting is `NAME` or `NAME=VALUE`.
    fn joined(cloud: Cloud, environment: &str, options: &str) -> String {
        let read = |text: &str| -> Vec<(String, String)> {
            let settings = text.split_whitespace().map(|it| it.split_once('=').unwrap_or((it, "")));
            settings.map(|(name, value)| (canonical(cloud, name).unwrap(), value.into())).collect()
        };
        let all = [read(environment), read(options)];
        let [theirs, ours] =
            all.each_ref().map(|all| Vec::from_iter(all.iter().map(|(a, b)| (&**a, &**b))));
        let written = environment.split_whitespace().zip(&theirs);
        let used = written.filter(|(_, (name, _))| may_join(cloud, name, &theirs, &ours));
        used.map(|(written, _)| written).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn every_name_is_one_that_the_client_has() {
        for (cloud, ways) in [(Cloud::S3, S3), (Cloud::Google, GOOGLE), (Cloud::Azure, AZURE)] {
            for name in ways.iter().flat_map(|(Way::Keys(parts) | Way::Identity(parts))| *parts) {
                assert_eq!(canonical(cloud, name).as_deref(), Some(*name));
            }
        }
    }

    #[test]
    fn the_environment_only_completes_the_way_that_options_name() {
        let azure = "token account_key client_id=a client_secret federated_token_file tenant_id";
        for (options, used) in [
            ("account_name skip_signature=false credential_type", azure),
            ("sas_token", "tenant_id"),
            ("account_key", "tenant_id"),
            ("client_secret", "client_id=a client_secret tenant_id"),
            ("client_id=a", "client_id=a client_secret federated_token_file tenant_id"),
            ("client_id=b", "client_id=a federated_token_file tenant_id"),
        ] {
            assert_eq!(joined(Cloud::Azure, azure, options), used, "{options}");
        }
        let aws = "access_key_id session_token aws_web_identity_token_file region";
        assert_eq!(joined(Cloud::S3, aws, "access_key_id"), "region");
        assert_eq!(joined(Cloud::S3, aws, "aws_role_arn"), "aws_web_identity_token_file region");
        assert_eq!(joined(Cloud::Google, "service_account", "application_credentials"), "");
        assert_eq!(joined(Cloud::Google, "bearer_token", "service_account_key"), "");
    }
}
