use remit_tests::Database;

#[tokio::test]
async fn the_private_database_keeps_its_data_under_a_plain_role() {
    let mut database = Database::start();
    let keep =
        "CREATE TABLE kept AS SELECT rolsuper OR rolbypassrls FROM pg_roles WHERE rolname = user";
    database.connect().await.batch_execute(keep).await.unwrap();

    database.restart();

    let row = database.superuser().await.query_one("TABLE kept", &[]).await.unwrap();
    assert!(!row.get::<_, bool>(0));
}
