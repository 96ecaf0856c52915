//! The only user of the AWS SDK: EC2, and the little that is asked of EKS, STS, CloudWatch and the Price List.
//! Each call is one attempt.

mod advisory;
mod errors;
mod login;
mod price_cache;
mod price_list;
mod read;
mod write;

use std::{
    cell::{Cell, RefCell},
    path::PathBuf,
    time::{Duration, Instant},
};

use aws_config::{
    BehaviorVersion, Region, default_provider::region::DefaultRegionChain, profile::ProfileFileCredentialsProvider,
    provider_config::ProviderConfig,
};
use aws_sdk_ec2::{
    Client,
    config::{retry::RetryConfig, timeout::TimeoutConfig},
};
pub use write::Reply;

use crate::adapters::rotation::Rotation;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// The SDK's default is 15 minutes, which is too long.
const CALL_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Clone)]
struct Clients {
    ec2: Client,
    eks: aws_sdk_eks::Client,
    sts: aws_sdk_sts::Client,
    cloudwatch: aws_sdk_cloudwatch::Client,
    pricing: aws_sdk_pricing::Client,
    /// What a person must do before the profile's credentials can be loaded, if anything.
    login_advice: Option<String>,
}

/// The adapter for one AWS account in one region.
pub struct Ec2 {
    clients: RefCell<Clients>,
    region: String,
    profile: Option<String>,
    rotation: Rotation,
    /// How many times the credentials have been loaded again.
    reloads: Cell<u32>,
    /// When the endpoint last said that it does not know `IncludeManagedResources`.
    include_managed_refused_at: Cell<Option<Instant>>,
    /// The endpoint, if one is configured, or else the region. For error messages.
    endpoint_or_region: String,
}

/// The region that the AWS CLI would use: from the environment, the profile or the instance.
pub async fn conventional_region(profile: Option<&str>) -> Option<String> {
    let mut chain = DefaultRegionChain::builder();
    if let Some(name) = profile {
        chain = chain.profile_name(name);
    }
    chain.build().region().await.map(|region| region.to_string()).filter(|region| !region.is_empty())
}

impl Ec2 {
    /// Makes no call to AWS. The SDK looks for credentials at the first call.
    pub async fn new(region: &str, profile: Option<&str>) -> Self {
        let file = |variable, name| {
            std::env::var_os(variable).map(PathBuf::from).or_else(|| Some(dirs::home_dir()?.join(".aws").join(name)))
        };
        let files = [file("AWS_SHARED_CREDENTIALS_FILE", "credentials"), file("AWS_CONFIG_FILE", "config")];
        let rotation = Rotation::of(files.into_iter().flatten().collect());
        let (clients, endpoint_or_region) = Self::load(region, profile).await;
        Self {
            clients: clients.into(),
            region: region.into(),
            profile: profile.map(Into::into),
            rotation,
            reloads: Cell::default(),
            include_managed_refused_at: Cell::default(),
            endpoint_or_region,
        }
    }

    /// The clients for a read, with new credentials if those have changed. A write never reloads them, because nothing
    /// may delay a write that has passed the gate.
    async fn clients_for_read(&self) -> Clients {
        if self.rotation.is_due() {
            let (clients, _) = Self::load(&self.region, self.profile.as_deref()).await;
            self.clients.replace(clients);
            self.reloads.set(self.reloads.get() + 1);
        }
        self.clients.borrow().clone()
    }

    async fn load(region: &str, profile: Option<&str>) -> (Clients, String) {
        let sdk_region = Region::new(region.to_owned());
        let loader = || aws_config::defaults(BehaviorVersion::latest()).region(sdk_region.clone());
        let shared = match profile {
            None => loader().load().await,
            Some(name) => {
                let shared = loader().profile_name(name).load().await;
                // By default the SDK prefers keys in the environment to the profile, and could act on the wrong
                // account.
                let providers = ProviderConfig::without_region()
                    .with_region(Some(sdk_region.clone()))
                    .with_use_fips(shared.use_fips())
                    .with_use_dual_stack(shared.use_dual_stack());
                let credentials =
                    ProfileFileCredentialsProvider::builder().configure(&providers).profile_name(name).build();
                loader().profile_name(name).credentials_provider(credentials).load().await
            }
        };
        let timeouts =
            TimeoutConfig::builder().connect_timeout(CONNECT_TIMEOUT).operation_timeout(CALL_TIMEOUT).build();
        // Retries are turned off only after `shared` is built, so that the credential providers keep their own retries.
        let no_retries = shared.to_builder().retry_config(RetryConfig::disabled()).timeout_config(timeouts).build();
        let ec2 = Client::new(&no_retries);
        let eks = aws_sdk_eks::Client::new(&no_retries);
        let sts = aws_sdk_sts::Client::new(&no_retries);
        let cloudwatch = aws_sdk_cloudwatch::Client::new(&no_retries);
        let pricing_region = Region::new(price_list::endpoint_region(region).to_owned());
        let pricing = aws_sdk_pricing::Client::new(&no_retries.to_builder().region(pricing_region).build());
        (
            Clients { ec2, eks, sts, cloudwatch, pricing, login_advice: login::advice(profile).await },
            shared.endpoint_url().unwrap_or(region).to_owned(),
        )
    }
}
