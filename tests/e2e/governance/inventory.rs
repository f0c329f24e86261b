use super::*;

#[tokio::test]
async fn the_registry_spans_projects_for_a_platform_administrator_only() {
    let remit = Remit::start().await;
    let created = remit.admin.post("/v1/projects", json!({"name": "retail"})).await.ok();
    let retail = Api::new(&remit.url, &text(&created["token"]));
    retail.post("/v1/applications", json!({"name": "billing", "tier": "high"})).await.ok();
    Subject::new(&remit, "billing", json!({})).await.deploy("1").await;
    let notes =
        Subject::new(&remit, "notes", json!({"tier": "low", "business_owner": "auditor"})).await;
    notes.deploy("1").await;
    remit.operator.post(&notes.at("mark-due"), json!({"reason": "Drift"})).await.ok();

    let found = async |who: &Api, query: &str| {
        let page = who.get(&format!("/v1/registry?{query}")).await.ok();
        let rows = page["items"].as_array().unwrap().iter();
        Vec::from_iter(rows.map(|row| format!("{}/{}", text(&row["project"]), text(&row["name"]))))
            .join(" ")
    };
    let next = text(&remit.admin.get("/v1/registry?limit=2").await["next"]);
    for (query, expected) in [
        ("", "default/billing default/notes retail/billing"),
        ("tier=high", "retail/billing"),
        ("state=certified", "default/billing"),
        ("state=due", "default/notes"),
        ("state=uncertified", "retail/billing"),
        ("state=lapsed", ""),
        ("owner_id=auditor", "default/notes"),
        ("project_id=retail", "retail/billing"),
        ("offset=1&limit=1", "default/notes"),
        ("offset=2", "retail/billing"),
        ("offset=9", ""),
        ("offset=1&state=due", ""),
        (&format!("after={next}"), "retail/billing"),
    ] {
        assert_eq!(found(&remit.admin, query).await, expected, "{query}");
    }
    assert_eq!(found(&retail, "").await, "retail/billing");
    assert_eq!(found(&retail, "project_id=default").await, "");
    remit.admin.get("/v1/registry?teir=high").await.refused(400, "invalid_request");

    let visitor = remit.admin.with_header("x-remit-project", "retail");
    assert_eq!(visitor.get("/v1/applications/billing").await["tier"], "high");
    visitor.patch("/v1/applications/billing", json!({})).await.refused(403, "forbidden");
    retail
        .with_header("x-remit-project", "default")
        .get("/v1/applications")
        .await
        .refused(404, "project_not_found");
}

#[tokio::test]
async fn the_export_holds_every_row_and_no_formula() {
    let remit = Remit::start().await;
    let fields = json!({"intended_use": " =SUM(A1)", "out_of_scope_use": "Say \"no\";\n=1", "data_classes": ["@x", "y"], "business_owner": "+1"});
    Subject::new(&remit, "a", fields).await;
    let tx = remit.control.transaction(remit.project).await.unwrap();
    let copies = "INSERT INTO applications (id, name, stage, record, draft, revision, created_by, created_at, updated_at)
                  SELECT gen_random_uuid(), 'copy-' || n, stage, '{}', draft, 1, created_by, created_at, updated_at
                  FROM applications, generate_series(1, 600) n";
    tx.execute(copies, &[]).await.unwrap();
    tx.commit().await.unwrap();

    let reply = remit.auditor.get("/v1/registry?format=csv").await;
    assert_eq!(reply.header("content-type"), Some("text/csv; charset=utf-8"));
    let csv = reply.text();
    assert_eq!(
        (csv.starts_with("\"project\",\"id\",\"name\""), csv.matches("\"copy-").count()),
        (true, 600)
    );
    for cell in ["\"' =SUM(A1)\"", "\"'@x, y\"", "\"'+1\"", "\"Say \"\"no\"\";\n=1\""] {
        assert!(csv.contains(cell), "{cell}");
    }
}
