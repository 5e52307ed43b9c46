//! Every kind of input, output and function. A kind is one entry in one of the three tables below.
//!
//! Names, defaults and checks are azurerm's wherever it has the kind.

use super::field::{Field, Form, Named, Need, Rule, Spelling, choice, field, number, required, resource, secret, text};
use super::{rules, shapes};

#[derive(Clone, Copy)]
pub struct ChildKind {
    pub name: &'static str,
    pub doc: &'static str,
    /// ARM's `type` for it. A new child gets the first; an existing one keeps whichever it has.
    pub types: &'static [&'static str],
    /// `Stream` or `Reference` for an input, `Scalar` or `Aggregate` for a function.
    pub role: Option<&'static str>,
    pub fields: &'static [Field],
    pub serialized: bool,
    /// Properties that a new child needs and that are not attributes. One may later hold a secret that a person
    /// gave, so such a kind is updated with PATCH, which keeps it.
    pub seeds: &'static [(&'static str, &'static str)],
}

const fn kind(
    name: &'static str,
    types: &'static [&'static str],
    doc: &'static str,
    fields: &'static [Field],
) -> ChildKind {
    ChildKind { name, doc, types, role: None, fields, serialized: false, seeds: &[] }
}

impl ChildKind {
    const fn role(self, role: &'static str) -> Self {
        Self { role: Some(role), ..self }
    }

    const fn serialized(self) -> Self {
        Self { serialized: true, ..self }
    }

    const fn seeds(self, seeds: &'static [(&'static str, &'static str)]) -> Self {
        Self { seeds, ..self }
    }

    pub fn has(&self, field: &Field) -> bool {
        self.fields.contains(field)
    }

    pub fn is_raw(&self) -> bool {
        self.types.is_empty()
    }
}

impl Named for ChildKind {
    fn name(&self) -> &'static str {
        self.name
    }
}

/// Names are unique within one family.
impl PartialEq for ChildKind {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl std::fmt::Debug for ChildKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name)
    }
}

#[rustfmt::skip]
pub const INPUTS: &[ChildKind] = &[
    kind("eventhub", EVENT_HUB_TYPES, "A stream from an Event Hub.", &[
        NAMESPACE, EVENT_HUB, POLICY_NAME, POLICY_KEY, AUTHENTICATION,
        text("eventhub_consumer_group_name", "consumerGroupName", "The consumer group. Unset: `$Default`.").shape(shapes::bare_name).spelling(Spelling::UnsetIs("$Default")),
        text("partition_key", "/partitionKey", "The field that the input is partitioned by."),
    ]).role("Stream").serialized(),
    kind("iothub", &["Microsoft.Devices/IotHubs"], "A stream from an IoT Hub.", &[
        resource("iothub_namespace", "iotHubNamespace", "The IoT Hub.").shape(shapes::bare_name),
        required("endpoint", "endpoint", "The endpoint, such as `messages/events`.").shape(shapes::no_id),
        required("eventhub_consumer_group_name", "consumerGroupName", "The consumer group.").shape(shapes::bare_name),
        POLICY_NAME.need(Need::Required), POLICY_KEY,
    ]).role("Stream").serialized(),
    kind("blob", &[BLOB_TYPE], "A stream from Blob Storage.", BLOB).role("Stream").serialized(),
    kind("reference_blob", &[BLOB_TYPE], "Reference data from Blob Storage.", BLOB).role("Reference").serialized(),
    kind("reference_mssql", &[SQL_TYPE], "Reference data from SQL Database.", &[
        SERVER, DATABASE, PASSWORD, TABLE.need(Need::Optional),
        required("username", "user", "The user."),
        REFRESH_TYPE,
        REFRESH_INTERVAL,
        required("full_snapshot_query", "fullSnapshotQuery", "The query for all the data."),
        DELTA_QUERY,
    ]).role("Reference"),
    RAW,
];

#[rustfmt::skip]
pub const OUTPUTS: &[ChildKind] = &[
    kind("blob", &[BLOB_TYPE], "Blob Storage or Data Lake Storage.", &[
        ACCOUNT, ACCOUNT_KEY, CONTAINER, PATH_PATTERN, DATE_FORMAT, TIME_FORMAT, AUTHENTICATION,
        choice("blob_write_mode", "blobWriteMode", &["Append", "Once"], "Whether a blob shows before it is complete.").need(Need::Text("Append")),
        BATCH_WAIT,
        BATCH_ROWS,
    ]).serialized(),
    kind("cosmosdb", &["Microsoft.Storage/DocumentDB"], "A Cosmos DB container.", &[
        field("cosmosdb_sql_database_id", Form::CosmosDatabase, "", "The database's ARM id.").need(Need::Required).rule(Rule::Text(rules::cosmos_database)),
        secret("cosmosdb_account_key", "accountKey", "The account's key.").shape(shapes::key),
        required("container_name", "collectionNamePattern", "The container.").shape(shapes::no_id),
        text("document_id", "documentId", "The field that holds a document's id."),
        PARTITION_KEY, AUTHENTICATION,
    ]),
    kind("eventhub", EVENT_HUB_TYPES, "An Event Hub.", &[
        NAMESPACE, EVENT_HUB, POLICY_NAME, POLICY_KEY, AUTHENTICATION, PARTITION_KEY, PROPERTY_COLUMNS,
    ]).serialized(),
    kind("function", &["Microsoft.AzureFunction"], "An Azure Function.", &[
        resource("function_app", "functionAppName", "The function app.").shape(shapes::bare_name),
        required("function_name", "functionName", "The function.").shape(shapes::no_id),
        secret("api_key", "apiKey", "The function's key.").shape(shapes::key),
        field("batch_max_count", Form::Number, "maxBatchCount", "The most events in a call.").shape(shapes::count).need(Need::Number(100)),
        field("batch_max_in_bytes", Form::Number, "maxBatchSize", "The most bytes in a call.").shape(shapes::count).need(Need::Number(262_144)),
    ]),
    kind("kusto", &["Microsoft.Kusto/clusters/databases"], "An Azure Data Explorer table.", &[
        required("cluster", "cluster", "The cluster's URL.").shape(shapes::https_url),
        DATABASE, TABLE, AUTHENTICATION.need(Need::Text("Msi")),
    ]),
    kind("mssql", &[SQL_TYPE], "A SQL Database table.", &[
        SERVER, DATABASE, TABLE, USER, PASSWORD, AUTHENTICATION, MAX_WRITERS,
        number("max_batch_count", "maxBatchCount", 1, 1_073_741_824, "The most rows in a write.").need(Need::Number(10_000)),
    ]),
    kind("postgresql", &["Microsoft.DBForPostgreSQL/servers/databases"], "An Azure Database for PostgreSQL table.", &[
        SERVER, DATABASE, TABLE, USER, PASSWORD, AUTHENTICATION, MAX_WRITERS,
    ]),
    kind("powerbi", &["PowerBI"], "A Power BI dataset.", &[
        required("dataset", "dataset", "The dataset."),
        TABLE,
        resource("group_id", "groupId", "The workspace's id.").rule(Rule::Text(rules::uuid)),
        required("group_name", "groupName", "The workspace's name."),
        text("token_user_principal_name", "tokenUserPrincipalName", "The user who authorises the output in the portal."),
        text("token_user_display_name", "tokenUserDisplayName", "That user's display name."),
    ]).seeds(&[("authenticationMode", "Msi"), ("refreshToken", "someRefreshToken")]),
    kind("servicebus_queue", &["Microsoft.ServiceBus/Queue"], "A Service Bus queue.", &[
        NAMESPACE, resource("queue_name", "queueName", "The queue.").shape(shapes::no_id),
        POLICY_NAME, POLICY_KEY, AUTHENTICATION, PROPERTY_COLUMNS, SYSTEM_COLUMNS,
    ]).serialized(),
    kind("servicebus_topic", &["Microsoft.ServiceBus/Topic"], "A Service Bus topic.", &[
        NAMESPACE, resource("topic_name", "topicName", "The topic.").shape(shapes::no_id),
        POLICY_NAME, POLICY_KEY, AUTHENTICATION, PROPERTY_COLUMNS, SYSTEM_COLUMNS,
    ]).serialized(),
    kind("synapse", &["Microsoft.Sql/Server/DataWarehouse"], "A Synapse Analytics table.", &[
        SERVER, DATABASE, TABLE, USER.need(Need::Required), PASSWORD,
    ]),
    kind("table", &["Microsoft.Storage/Table"], "Table Storage.", &[
        resource("storage_account_name", "accountName", "The storage account.").shape(shapes::storage_account),
        secret("storage_account_key", "accountKey", "The account's key.").shape(shapes::key),
        TABLE.shape(shapes::storage_table), PARTITION_KEY.need(Need::Required),
        required("row_key", "rowKey", "The column that holds the row key."),
        number("batch_size", "batchSize", 1, 100, "The rows in a write.").need(Need::Required),
        field("columns_to_remove", Form::List, "columnsToRemove", "Columns that are not written."),
    ]),
    RAW,
];

pub const FUNCTIONS: &[ChildKind] = &[
    kind("javascript_udf", &[JAVASCRIPT_TYPE], "A JavaScript function.", JAVASCRIPT).role("Scalar"),
    kind("javascript_uda", &[JAVASCRIPT_TYPE], "A JavaScript aggregate.", JAVASCRIPT).role("Aggregate"),
    RAW,
];

#[rustfmt::skip]
pub const RAW: ChildKind = kind("raw", &[], "Any other kind, as ARM's JSON.", &[
    RAW_JSON,
    RAW_SECRETS,
]);

const BLOB_TYPE: &str = "Microsoft.Storage/Blob";
const SQL_TYPE: &str = "Microsoft.Sql/Server/Database";
const JAVASCRIPT_TYPE: &str = "Microsoft.StreamAnalytics/JavascriptUdf";
const EVENT_HUB_TYPES: &[&str] = &["Microsoft.ServiceBus/EventHub", "Microsoft.EventHub/EventHub"];
const NO_TIME: Spelling = Spelling::UnsetIs("00:00:00");

pub const AUTHENTICATION: Field =
    choice("authentication_mode", "authenticationMode", &["ConnectionString", "Msi"], "`Msi` uses the job's identity.")
        .need(Need::Text("ConnectionString"));

const ACCOUNT: Field = resource("storage_account_name", "storageAccounts/0/accountName", "The storage account.")
    .shape(shapes::storage_account);
const ACCOUNT_KEY: Field =
    secret("storage_account_key", "storageAccounts/0/accountKey", "The account's key.").shape(shapes::key);
const CONTAINER: Field = required("storage_container_name", "container", "The container.").shape(shapes::container);
const PATH_PATTERN: Field = text("path_pattern", "pathPattern", "The path, with `{date}` and `{time}`.")
    .shape(shapes::path_pattern)
    .need(Need::Required);
const DATE_FORMAT: Field =
    required("date_format", "dateFormat", "The format of `{date}`.").shape(shapes::date_or_time_format);
const TIME_FORMAT: Field =
    required("time_format", "timeFormat", "The format of `{time}`.").shape(shapes::date_or_time_format);
const BLOB: &[Field] = &[ACCOUNT, ACCOUNT_KEY, CONTAINER, PATH_PATTERN, DATE_FORMAT, TIME_FORMAT, AUTHENTICATION];

const NAMESPACE: Field =
    resource("servicebus_namespace", "serviceBusNamespace", "The namespace.").shape(shapes::bare_name);
const EVENT_HUB: Field = resource("eventhub_name", "eventHubName", "The Event Hub.").shape(shapes::bare_name);
const POLICY_NAME: Field = required("shared_access_policy_name", "sharedAccessPolicyName", "The access policy.")
    .shape(shapes::bare_name)
    .need(Need::UnlessMsi);
const POLICY_KEY: Field =
    secret("shared_access_policy_key", "sharedAccessPolicyKey", "The policy's key.").shape(shapes::key);
const PARTITION_KEY: Field = text("partition_key", "partitionKey", "The column that holds the partition key.");
const PROPERTY_COLUMNS: Field =
    field("property_columns", Form::List, "propertyColumns", "Columns sent as message properties.");
const SYSTEM_COLUMNS: Field =
    field("system_property_columns", Form::Map, "systemPropertyColumns", "The column for each system property.");

const SERVER: Field = resource("server", "server", "The server.").shape(shapes::no_id);
const DATABASE: Field = required("database", "database", "The database.").shape(shapes::no_id);
const TABLE: Field = required("table", "table", "The table.");
const USER: Field = required("user", "user", "The user.").need(Need::UnlessMsi);
const PASSWORD: Field = secret("password", "password", "The user's password.");
const MAX_WRITERS: Field =
    number("max_writer_count", "maxWriterCount", 0, 1, "1 for one writer, 0 for one per partition.")
        .need(Need::Number(1));

const DATA_TYPE: Field = choice(
    "type",
    "dataType",
    &["any", "array", "bigint", "datetime", "float", "nvarchar(max)", "record"],
    "The type.",
)
.need(Need::Required);
const CONSTANT: Field =
    field("configuration_parameter", Form::Flag, "isConfigurationParameter", "Whether it must be a constant.")
        .need(Need::Flag(false));
const JAVASCRIPT: &[Field] = &[
    required("script", "script", "The source."),
    field("input", Form::Objects(&[DATA_TYPE, CONSTANT]), "/properties/inputs", "The parameters.").need(Need::Required),
    field("output", Form::Object(&[DATA_TYPE]), "/properties/output", "The result.").need(Need::Required),
];

pub const INPUT_FORMATS: &[&str] = &["Avro", "Csv", "Json"];
pub const OUTPUT_FORMATS: &[&str] = &["Avro", "Csv", "Delta", "Json", "Parquet"];
pub const FORMAT: Field = choice("type", "type", OUTPUT_FORMATS, "The format.").need(Need::Required);
pub const ENCODING: Field = choice("encoding", "properties/encoding", &["UTF8"], "For `Csv` and `Json`.");
pub const DELIMITER: Field =
    choice("field_delimiter", "properties/fieldDelimiter", &[" ", ",", "\t", "|", ";"], "For `Csv`.");

const fn serialization(fields: &'static [Field]) -> Field {
    field("serialization", Form::Object(fields), "/serialization", "The data's format, for kinds that have a choice.")
}

pub const INPUT_SERIALIZATION: Field = serialization(&[FORMAT.rule(Rule::OneOf(INPUT_FORMATS)), ENCODING, DELIMITER]);

pub const OUTPUT_SERIALIZATION: Field =
    serialization(&[FORMAT, ENCODING, DELIMITER, JSON_FORMAT, DELTA_PATH, PARTITION_COLUMNS]);

#[rustfmt::skip]
pub const REFRESH_TYPE: Field = choice("refresh_type", "refreshType", &["Static", "RefreshPeriodicallyWithFull", "RefreshPeriodicallyWithDelta"], "How the data is refreshed.").need(Need::Required);
#[rustfmt::skip]
pub const REFRESH_INTERVAL: Field = text("refresh_interval_duration", "refreshRate", "How often, as `hh:mm:ss`.").shape(shapes::time_of_day).rule(Rule::Text(rules::timespan)).spelling(NO_TIME);
#[rustfmt::skip]
pub const DELTA_QUERY: Field = text("delta_snapshot_query", "deltaSnapshotQuery", "The query for what has changed.");
#[rustfmt::skip]
pub const BATCH_WAIT: Field = text("batch_max_wait_time", "/timeWindow", "The longest wait for a batch, as `hh:mm:ss`. Parquet needs it.").shape(shapes::time_of_day).rule(Rule::Text(rules::timespan)).spelling(NO_TIME);
#[rustfmt::skip]
pub const BATCH_ROWS: Field = number("batch_min_rows", "/sizeWindow", 0, 1_000_000, "The rows in a batch. Parquet needs it.").spelling(Spelling::UnsetIs("0"));
#[rustfmt::skip]
pub const RAW_JSON: Field = required("json", "", "The child's `properties`, without secrets. Only what it names is watched for drift.").rule(Rule::Text(rules::json_object)).spelling(Spelling::Json);
#[rustfmt::skip]
pub const RAW_SECRETS: Field = secret("secrets_json", "", "JSON that is merged into `json` when it is written.").need(Need::Optional).rule(Rule::Text(rules::json_object));
#[rustfmt::skip]
pub const JSON_FORMAT: Field = choice("format", "properties/format", &["Array", "LineSeparated"], "For `Json`.");
#[rustfmt::skip]
pub const DELTA_PATH: Field = text("delta_table_path", "properties/deltaTablePath", "For `Delta`: the table's path in the container.");
#[rustfmt::skip]
pub const PARTITION_COLUMNS: Field = field("partition_columns", Form::List, "properties/partitionColumns", "For `Delta`: the columns to partition by.");
