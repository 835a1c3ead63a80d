//! The OpenAPI document, made from the routes and their types.

use axum::{body::Bytes, http::Method};
use schemars::{JsonSchema, SchemaGenerator, generate::SchemaSettings};
use serde_json::{Value, json};

use super::{
    Failure, Role,
    http::{JSON, Route},
};

const FAILURES: [(&str, &str); 10] = [
    ("400", "The request cannot be read as it stands."),
    ("401", "The token is missing, unknown or revoked."),
    ("403", "The token may not do this."),
    ("404", "What it names does not exist, or has ended."),
    ("409", "The present state rules it out."),
    ("413", "The body is too large."),
    ("422", "The question ran out of time."),
    ("429", "The server or the store is busy. Nothing was stored."),
    ("500", "The log is damaged, or fairlog broke a rule of its own."),
    ("503", "The store cannot be read or written."),
];

pub(super) struct Document {
    generator: SchemaGenerator,
    paths: Value,
}

impl Default for Document {
    fn default() -> Self {
        let settings = SchemaSettings::draft2020_12()
            .with(|settings| settings.definitions_path = "/components/schemas".into());
        Self { generator: settings.into_generator(), paths: json!({}) }
    }
}

impl Document {
    pub fn schema<T: JsonSchema>(&mut self) -> Value {
        self.generator.subschema_for::<T>().to_value()
    }

    /// Adds a route whose query string is a `P`.
    pub fn describe<P: JsonSchema>(
        &mut self,
        route: &Route,
        body: Option<Value>,
        answer_type: &str,
        answer: Value,
    ) {
        let fields = P::json_schema(&mut self.generator).to_value();
        let mut operation = json!({
            "operationId": route.name,
            "summary": route.summary,
            "description": format!("Needs the role `{}`.", route.role),
            "parameters": parameters(route, &fields),
            "responses": {
                "200": {"description": "Done.", "content": {answer_type: {"schema": answer}}},
            },
        });
        for (status, _) in FAILURES {
            operation["responses"][status] =
                json!({"$ref": format!("#/components/responses/{status}")});
        }
        if let Some(body) = body {
            operation["requestBody"] = json!({"content": {JSON: {"schema": body}}});
        }
        self.paths[&route.path][route.method.as_str().to_lowercase()] = operation;
    }

    pub fn finish(mut self) -> Bytes {
        let failure = self.schema::<Failure>();
        let responses = FAILURES.map(|(status, meaning)| {
            let response = json!({"description": meaning, "content": {JSON: {"schema": failure}}});
            (status.to_owned(), response)
        });
        self.paths["/health"]["get"] = json!({
            "operationId": "health",
            "summary": "Whether the server can write its store",
            "security": [],
            "responses": {
                "200": {"description": "It can.", "content": {JSON: {"schema": {"type": "object"}}}},
                "503": {"$ref": "#/components/responses/503"},
            },
        });
        let document = json!({
            "openapi": "3.1.0",
            "info": {
                "title": "fairlog",
                "description": env!("CARGO_PKG_DESCRIPTION"),
                "version": env!("CARGO_PKG_VERSION"),
            },
            "security": [{"token": []}],
            "paths": self.paths,
            "components": {
                "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
                "responses": Value::Object(responses.into_iter().collect()),
                "schemas": self.generator.take_definitions(true),
            },
        });
        document.to_string().into()
    }
}

fn parameters(route: &Route, fields: &Value) -> Vec<Value> {
    let mut parameters = Vec::new();
    if let Some(name) = route.path.split(['{', '}']).nth(1) {
        let schema = match name {
            "demand" | "grant" => json!({"type": "integer", "minimum": 1}),
            _ => json!({"type": "string"}),
        };
        parameters.push(json!({"name": name, "in": "path", "required": true, "schema": schema}));
    }
    for (name, schema) in fields["properties"].as_object().into_iter().flatten() {
        parameters.push(json!({"name": name, "in": "query", "schema": schema}));
    }
    let is_about_tokens = route.path.starts_with("/v1/tokens");
    if route.method != Method::GET && route.role > Role::Read && !is_about_tokens {
        parameters.push(json!({
            "name": "Idempotency-Key",
            "in": "header",
            "description": "Makes a retry safe: the same user, key and request changes nothing.",
            "schema": {"type": "string", "minLength": 1, "maxLength": 255},
        }));
    }
    parameters
}
